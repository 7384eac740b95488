#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "base/yaml_file.h"
#include "msprobe/commands/commands.h"
#include "msprobe/commands/result_table.h"
#include "msprobe/commands/spelling.h"
#include "msprobe/commands/xlsx_reader.h"

namespace numprobe::msprobe {
namespace {

namespace fs = std::filesystem;

struct MergeConfig {
  std::vector<std::string> apis;
  std::vector<std::string> metrics;  // Empty for all.
};

// For each metric and name of a row, the cell of each rank.
using Merged = std::map<std::string, std::map<std::string, std::map<int64_t, Cell>>>;

MergeConfig read_config(const fs::path& file) {
  return read_yaml(file, [](const YAML::Node& root) {
    if (!root.IsMap() || texts_under(root, "api").empty()) {
      refuse(root, "list the APIs or modules to merge under 'api'");
    }
    return MergeConfig{texts_under(root, "api"), texts_under(root, "compare_index")};
  });
}

// The newest of each rank.
std::map<int64_t, fs::path> find_results(const fs::path& folder, const Console& console) {
  constexpr std::string_view kPrefix = "compare_result_rank";
  std::map<int64_t, fs::path> results;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    const auto rank = number_after(kPrefix, name.substr(0, name.find('_', kPrefix.size())));
    if (!rank || (!name.ends_with(".csv") && !name.ends_with(".xlsx"))) continue;
    const auto [known, is_new] = results.emplace(*rank, entry.path());
    if (is_new) continue;
    console.warn(fmt::format("{} is left out, as rank {} has a newer result.",
                             std::min(known->second, entry.path()).string(), *rank));
    known->second = std::max(known->second, entry.path());
  }
  if (results.size() < 2) {
    throw Error(
        fmt::format("{} holds compare_result_rankN_*.csv or .xlsx for {} ranks. Give the "
                    "output folder of a comparison of two or more.",
                    folder.string(), results.size()));
  }
  return results;
}

std::vector<std::string> metrics_in(const CsvRow& header, const MergeConfig& config,
                                    const fs::path& file) {
  for (const Mode mode : {Mode::kTensor, Mode::kStatistics, Mode::kChecksum}) {
    std::vector<std::string> all = metric_titles(mode);
    if (std::ranges::count(header, all.front()) == 0) continue;
    if (std::ranges::count(header, "Requires_grad Consistent") > 0) {
      all.emplace_back("Requires_grad Consistent");
    }
    for (const std::string& metric : config.metrics) {
      if (std::ranges::count(all, metric) > 0) continue;
      throw Error(fmt::format("compare_index lists '{}', but {} has only: {}.", metric,
                              file.string(), fmt::join(all, ", ")));
    }
    std::erase_if(all, [&](const std::string& metric) {
      return !config.metrics.empty() && std::ranges::count(config.metrics, metric) == 0;
    });
    return all;
  }
  throw Error(fmt::format("{} lacks the columns of a comparison's result.", file.string()));
}

Cell merged_cell(const std::string& metric, const auto& cell_under) {
  const std::string text = cell_under(metric);
  if (metric.ends_with("MD5")) return {text};
  if (text == kNotAvailable || text == "unsupported" || text == "Nan") {
    return {fmt::format("NPU:{}  Bench:{}", cell_under("NPU max"), cell_under("Bench max"))};
  }
  // What is no number stays text in the sheet.
  return {text, text == "True" || text == "False" ? Cell::Kind::kBool : Cell::Kind::kNumber};
}

// Returns the metrics that were taken.
std::vector<std::string> add_result(int64_t rank, const fs::path& file, const MergeConfig& config,
                                    Merged& merged) {
  const bool is_csv = file.extension() == ".csv";
  const std::vector<CsvRow> rows = is_csv ? read_csv(file) : read_xlsx(file);
  const CsvRow header = rows.empty() ? CsvRow() : rows.front();
  std::vector<std::string> metrics = metrics_in(header, config, file);
  for (const CsvRow& row : rows | std::views::drop(1)) {
    const auto cell_under = [&](std::string_view title) {
      const auto column = static_cast<size_t>(std::ranges::find(header, title) - header.begin());
      const std::string text = column < row.size() ? row[column] : "";
      const bool is_guarded =
          is_csv && text.starts_with('\'') && looks_like_formula(text.substr(1));
      return is_guarded ? text.substr(1) : text;
    };
    const std::string name = cell_under("NPU Name");
    const auto is_named = [&](const std::string& api) {
      return name.find(api + '.') != std::string::npos;
    };
    if (std::ranges::none_of(config.apis, is_named)) continue;
    for (const std::string& metric : metrics) {
      merged[metric][name][rank] = merged_cell(metric, cell_under);
    }
  }
  return metrics;
}

}  // namespace

void merge_results(const fs::path& input, const fs::path& output, const fs::path& config_file,
                   const Console& console) {
  const MergeConfig config = read_config(config_file);
  const std::map<int64_t, fs::path> results = find_results(input, console);
  Merged merged;
  std::vector<std::string> metrics;
  std::vector<std::string> header{"NPU Name"};
  for (const auto& [rank, file] : results) {
    std::vector<std::string> own = add_result(rank, file, config, merged);
    if (!metrics.empty() && own != metrics) {
      throw Error(fmt::format("{} has other metrics than {}. Merge the results of one comparison.",
                              file.string(), results.begin()->second.string()));
    }
    metrics = std::move(own);
    header.push_back(fmt::format("rank{}", rank));
  }
  if (merged.empty()) {
    throw Error(fmt::format("No row's name holds one of: {}. Correct 'api' in {}.",
                            fmt::join(config.apis, ", "), config_file.string()));
  }
  const fs::path path =
      result_path(output, fmt::format("multi_ranks_compare_merge_{}.xlsx", time_stamp()));
  const auto file = SheetFile::create(path, SheetFile::Format::kXlsx);
  for (const std::string& metric : metrics) {
    file->begin_sheet(metric, header);
    for (auto& [name, by_rank] : merged[metric]) {
      std::vector<Cell> cells{{name}};
      for (const int64_t rank : results | std::views::keys) cells.push_back(by_rank[rank]);
      file->add_row(cells);
    }
  }
  file->finish();
  console.say(fmt::format("{}: {} ranks merged", path.string(), results.size()));
}

}  // namespace numprobe::msprobe
