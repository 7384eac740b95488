#include "msprobe/commands/grad_probe.h"

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "base/json_writer.h"
#include "import/stored_tensor.h"
#include "kernels/difference.h"
#include "monitor/tables.h"
#include "msprobe/export/tensor_files.h"

namespace numprobe::msprobe {
namespace {

void write_directions(const std::filesystem::path& folder, const Observation& gradient) {
  std::vector<uint8_t> signs(static_cast<size_t>(element_count(gradient.shape)));
  for (size_t i = 0; i < signs.size(); ++i)
    signs[i] = gradient.distribution.directions[i / 8] >> i % 8 & 1;
  std::string name = gradient.name;
  std::ranges::replace(name, '/', '_');
  std::filesystem::create_directories(folder);
  write_npy(folder / (name + ".npy"),
            {signs.data(), DType::kBool, Layout::row_major(gradient.shape)}, gradient.shape);
}

std::set<std::string> names_in(const std::filesystem::path& folder) {
  std::set<std::string> names;
  if (!std::filesystem::is_directory(folder)) throw Error(folder.string() + " is no folder.");
  for (const auto& entry : std::filesystem::directory_iterator(folder))
    names.insert(entry.path().filename().string());
  return names;
}

}  // namespace

std::string grad_probe_options(const DumpConfig& config) {
  JsonWriter json;
  json.object([&] {
    json.key("watch").value("gradients");
    json.key("include").array(config.list, [&](std::string_view name) {
      json.value(name);
      if (name.starts_with("module.")) json.value(name.substr(name.find('.') + 1));
    });
    json.key("steps").value(config.steps.text());
    json.key("ranks").value(config.ranks.text());
    json.key(config.grad_level == "L0" ? "checksum" : "directions").value(true);
    if (config.grad_level == "L2") json.key("bounds").array(config.bounds);
    json.key("quiet").value(true);
  });
  return json.text();
}

void write_grad_probe(const DumpConfig& config, const Observations& step) {
  const std::filesystem::path folder =
      std::filesystem::path(config.dump_path) / fmt::format("rank{}", step.rank);
  std::filesystem::create_directories(folder);
  std::vector<std::string> header{"param_name"};
  if (config.grad_level == "L0") header.emplace_back("MD5");
  if (config.grad_level == "L2") {
    std::ranges::move(bin_names(config.bounds), std::back_inserter(header));
    header.emplace_back("=0");
  }
  header.insert(header.end(), {"max", "min", "norm", "shape"});
  const auto sheet =
      SheetFile::create_csv(folder / fmt::format("grad_summary_{}.csv", step.step), header);
  for (const Observation& one : step.all) {
    std::vector<Cell> row{{one.name}};
    if (one.summary.checksum) row.push_back({fmt::format("{:08x}", *one.summary.checksum)});
    for (const int64_t elements : one.distribution.histogram)
      row.push_back(Cell::of(one.share(elements)));
    if (config.grad_level == "L2") row.push_back(Cell::of(one.share(one.summary.zeros)));
    for (const char* op : {"max", "min", "norm"})
      row.push_back(Cell::of(plain_statistic(one.summary, op)));
    row.push_back({to_string(Scalar(one.shape))});
    sheet->add_row(row);
    if (!one.distribution.directions.empty())
      write_directions(folder / fmt::format("step{}", step.step), one);
  }
  sheet->finish();
}

Similarities compare_directions(const std::filesystem::path& golden,
                                const std::filesystem::path& target,
                                const std::filesystem::path& output) {
  std::set<int64_t> steps;
  const std::set<std::string> theirs = names_in(target);
  for (const std::string& name : names_in(golden)) {
    if (const auto step = number_after("step", name); step && theirs.contains(name))
      steps.insert(*step);
  }
  if (steps.empty()) {
    throw Error(
        fmt::format("{} and {} have the directions of no step in common. Level L0 keeps none.",
                    golden.string(), target.string()));
  }
  Similarities result{{steps.begin(), steps.end()}, {}};
  std::map<std::string, std::vector<double>> rows;
  std::vector<double> pooled;
  const std::unique_ptr<Workers> workers = make_thread_pool();
  for (const int64_t step : steps) {
    const std::string folder = fmt::format("step{}", step);
    double all = 0;
    double unequal = 0;
    for (const std::string& file : names_in(golden / folder)) {
      std::vector<double>& row =
          rows.try_emplace(std::filesystem::path(file).stem().string(), steps.size(), NAN)
              .first->second;
      if (!std::filesystem::exists(target / folder / file)) continue;
      const std::array both{read_npy(golden / folder / file), read_npy(target / folder / file)};
      if (both[0].view.layout.shape != both[1].view.layout.shape) continue;
      const auto count = static_cast<double>(element_count(both[0].view.layout.shape));
      const double flipped =
          std::round(std::pow(difference(both[0].view, both[1].view, *workers).distance, 2));
      row[pooled.size()] = 1 - flipped / count;
      all += count;
      unequal += flipped;
    }
    pooled.push_back(1 - unequal / all);
  }
  result.rows.assign(rows.begin(), rows.end());
  result.rows.emplace_back("summary", pooled);
  std::filesystem::create_directories(output);
  std::vector<std::string> header{"step"};
  for (const int64_t step : steps) header.push_back(std::to_string(step));
  const auto sheet = SheetFile::create_csv(output / "similarities.csv", header);
  for (const auto& [name, shares] : result.rows) {
    std::vector<Cell> row{{name}};
    for (const double share : shares) row.push_back(Cell::of(share));
    sheet->add_row(row);
  }
  sheet->finish();
  return result;
}

}  // namespace numprobe::msprobe
