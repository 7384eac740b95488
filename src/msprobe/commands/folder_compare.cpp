// Compares folders of the files NAME_DTYPE_N.npy, as MindSpore's TensorDump names them.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "import/stored_tensor.h"
#include "kernels/summarize.h"
#include "msprobe/commands/commands.h"
#include "msprobe/commands/metrics.h"
#include "msprobe/commands/spelling.h"

namespace numprobe::msprobe {
namespace {

namespace fs = std::filesystem;

// By name, in the order in which they were saved.
using NamedFiles = std::map<std::string, std::set<std::pair<int64_t, fs::path>>>;

std::map<fs::path, NamedFiles> named_files_below(const fs::path& root) {
  if (!fs::is_directory(root)) throw Error(root.string() + " is no folder.");
  std::map<fs::path, NamedFiles> folders;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root)) {
    if (entry.path().extension() != ".npy") continue;
    std::string name = entry.path().stem();
    const std::optional<int64_t> number = number_after("", name.substr(name.rfind('_') + 1));
    for (int part = 0; number && part < 2; ++part) name = name.substr(0, name.rfind('_'));
    folders[entry.path().lexically_relative(root).parent_path()][name].emplace(number.value_or(0),
                                                                               entry.path());
  }
  return folders;
}

// By msprobe's limits. `metrics` are in the order of their columns.
bool is_accurate(std::span<const Cell> metrics) {
  if (metrics[2].kind != Cell::Kind::kNumber) return false;
  const double error = std::strtod(metrics[2].text.c_str(), nullptr);
  // One element has no cosine, and is held to the smaller error.
  const double cosine =
      metrics[0].kind == Cell::Kind::kNumber ? std::strtod(metrics[0].text.c_str(), nullptr) : 0.9;
  return error <= 1 && cosine >= 0.9 && (cosine >= 0.99 || error <= 0.001);
}

// Returns whether the two are close.
bool add_file_pair(SheetFile& sheet, const std::string& name, const fs::path& target_file,
                   const fs::path& golden_file, Workers& workers) {
  const StoredTensor target = read_npy(target_file);
  const StoredTensor golden = read_npy(golden_file);
  const std::array views{target.view, golden.view};
  std::vector<Cell> row{{name}};
  for (const TensorView& view : views) row.push_back({std::string(info(view.dtype).name)});
  for (const TensorView& view : views) {
    const Dims& shape = view.layout.shape;
    row.push_back({fmt::format("({}{})", fmt::join(shape, ", "), shape.size() == 1 ? "," : "")});
  }
  const std::vector<Cell> metrics = measure_pair(golden.view, target.view, workers);
  row.insert(row.end(), metrics.begin(), metrics.end());
  for (const TensorView& view : views) {
    const Summary summary = summarize(view, workers);
    for (const char* statistic : {"max", "min", "mean", "norm"})
      row.push_back(Cell::of(plain_statistic(summary, statistic)));
  }
  const bool is_close = is_accurate(metrics);
  row.insert(row.end(), {{is_close ? "Yes" : "No"},
                         {metrics[2].kind == Cell::Kind::kNumber
                              ? ""
                              : "The shapes differ, or the places of NaN and Inf."},
                         {python_list({target_file.native(), golden_file.native()})}});
  sheet.add_row(row);
  return is_close;
}

size_t count_files(const std::map<fs::path, NamedFiles>& folders) {
  size_t count = 0;
  for (const auto& [folder, named] : folders) {
    for (const auto& [name, files] : named) count += files.size();
  }
  return count;
}

}  // namespace

void compare_folders(const CompareRequest& request, const Console& console) {
  const auto targets = named_files_below(request.target);
  auto goldens = named_files_below(request.golden);
  const auto workers = make_thread_pool(1);
  size_t all_pairs = 0;
  for (const auto& [folder, named] : targets) {
    if (!goldens.contains(folder)) continue;
    const fs::path path = result_path(request.output / folder, "result.csv");
    const auto sheet = SheetFile::create_csv(path, {"Name",
                                                    "NPU Dtype",
                                                    "Bench Dtype",
                                                    "NPU Tensor Shape",
                                                    "Bench Tensor Shape",
                                                    "Cosine",
                                                    "EucDist",
                                                    "MaxAbsErr",
                                                    "MaxRelativeErr",
                                                    "One Thousandth Err Ratio",
                                                    "Five Thousandths Err Ratio",
                                                    "NPU max",
                                                    "NPU min",
                                                    "NPU mean",
                                                    "NPU l2norm",
                                                    "Bench max",
                                                    "Bench min",
                                                    "Bench mean",
                                                    "Bench l2norm",
                                                    "Accuracy Reached or Not",
                                                    "Err_message",
                                                    "Data_name"});
    NamedFiles& others = goldens[folder];
    size_t pairs = 0;
    size_t close = 0;
    for (const auto& [name, files] : named) {
      const auto renamed = request.file_names.find(name);
      const bool keeps_name = renamed == request.file_names.end() || !others[name].empty();
      const auto& partners = others[keeps_name ? name : renamed->second];
      auto partner = partners.begin();
      for (size_t i = 0; const auto& [number, file] : files) {
        if (partner == partners.end()) break;
        ++pairs;
        if (add_file_pair(*sheet, fmt::format("{}_{}", name, i++), file, (partner++)->second,
                          *workers))
          ++close;
      }
    }
    sheet->finish();
    console.say(fmt::format("{}: {} of {} pairs are close", path.string(), close, pairs));
    all_pairs += pairs;
  }
  if (all_pairs == 0) throw Error("The two folders have no .npy file of the same name and place.");
  if (const size_t most = std::max(count_files(targets), count_files(goldens)); most > all_pairs)
    console.warn(fmt::format("Only {} of {} files have a partner.", all_pairs, most));
}

}  // namespace numprobe::msprobe
