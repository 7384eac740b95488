// Compares two dumps of ATB's. Each has a statistic.csv, whose rows may name tensor files.
#include <fmt/format.h>

#include <cmath>
#include <cstdlib>

#include "base/csv.h"
#include "base/file.h"
#include "base/text.h"
#include "kernels/summarize.h"
#include "msprobe/commands/commands.h"
#include "msprobe/commands/metrics.h"
#include "msprobe/commands/spelling.h"
#include "msprobe/dump/atb_tensor.h"

namespace numprobe::msprobe {
namespace {

namespace fs = std::filesystem;

constexpr std::array<std::string_view, 4> kAtbStatistics{"Max", "Min", "Mean", "Norm"};

struct AtbRow {
  // The name, the device and process, the execution's number, the dtype and the shape.
  std::array<std::string, 5> labels;
  StatisticCells statistics;
  fs::path file;  // Empty in a dump of statistics.
};

// "0_Layer/2_Linear/" for the operations "Layer/Linear" with the ids "0_2".
std::string atb_operation(std::string_view operations, std::string_view ids) {
  std::string name;
  for (const fs::path& operation : fs::path(operations)) {
    const std::string_view id = ids.substr(0, ids.find('_'));
    ids.remove_prefix(std::min(id.size() + 1, ids.size()));
    name += fmt::format("{}_{}/", id, operation.string());
  }
  return name;
}

// The sheet has the path at the time of the dump: ".../atb_dump_data/data/DEVICE/EXECUTION/...".
fs::path atb_file(const fs::path& folder, std::string_view written) {
  constexpr int kLevelsToFolder = 4;
  const size_t root = written.rfind("atb_dump_data");
  if (root == std::string_view::npos) return folder / written;
  fs::path file = folder;
  for (int level = 0; const fs::path& part : fs::path(written.substr(root))) {
    if (level++ >= kLevelsToFolder) file /= part;
  }
  return file;
}

std::vector<AtbRow> read_atb_rows(const fs::path& folder) {
  enum Column : uint8_t {
    kDevice,
    kExecution,
    kOperations,
    kIds = 4,
    kSide,
    kIndex,
    kDtype,
    kShape = 9,
    kMax,
    kFile = 14
  };
  const fs::path sheet = folder / "statistic.csv";
  const std::vector<CsvRow> lines = read_csv(sheet);
  std::vector<AtbRow> rows;
  for (size_t i = 1; i < lines.size(); ++i) {
    const CsvRow& line = lines[i];
    if (line.size() != kFile + 1)
      throw Error(fmt::format("{}: row {} has {} columns, and ATB writes 15.", sheet.string(),
                              i + 1, line.size()));
    AtbRow& row = rows.emplace_back();
    row.labels = {atb_operation(line[kOperations], line[kIds]) + line[kSide] + '.' + line[kIndex],
                  line[kDevice], line[kExecution], line[kDtype], line[kShape]};
    for (size_t j = 0; j < row.statistics.size(); ++j) row.statistics[j] = {line[kMax + j]};
    if (line[kFile] != kNotAvailable) row.file = atb_file(folder, line[kFile]);
  }
  return rows;
}

Cell atb_number(double number) {
  return std::isnan(number) ? Cell{std::string(kNotAvailable)} : Cell::of(number);
}

double number_in(const Cell& cell) {
  char* end = nullptr;
  const double number = std::strtod(cell.text.c_str(), &end);
  return cell.text.empty() || *end != '\0' ? std::nan("") : number;
}

std::vector<Cell> atb_differences(const AtbRow& golden, const AtbRow& target) {
  std::vector<Cell> cells(2 * kAtbStatistics.size());
  for (size_t i = 0; i < kAtbStatistics.size(); ++i) {
    const double expected = number_in(golden.statistics[i]);
    const double difference = number_in(target.statistics[i]) - expected;
    const double percent = expected == 0 ? std::nan("") : std::abs(difference / expected * 100);
    cells[i] = atb_number(difference);
    cells[i + kAtbStatistics.size()] = atb_number(difference == 0 ? 0 : percent);
  }
  return cells;
}

// It also puts the tensors' statistics into the rows.
std::vector<Cell> atb_metrics(AtbRow& golden, AtbRow& target, Workers& workers) {
  std::vector<Mapping> files;
  files.reserve(2);
  const auto read = [&](AtbRow& row) {
    const Mapping& file = files.emplace_back(map_input(row.file));
    TensorView view = naming_file(row.file, [&] { return atb_tensor(file.bytes()); });
    const Summary summary = summarize(view, workers);
    for (size_t i = 0; i < kAtbStatistics.size(); ++i)
      row.statistics[i] = atb_number(plain_statistic(summary, lowercase(kAtbStatistics[i])));
    return view;
  };
  const TensorView expected = read(golden);
  return measure_pair(expected, read(target), workers);
}

std::vector<std::string> atb_header(bool has_tensors) {
  std::vector<std::string> header;
  const auto add_both = [&](std::string_view title) {
    header.insert(header.end(), {fmt::format("Target {}", title), fmt::format("Golden {}", title)});
  };
  for (const char* title :
       {"Data Name", "Device and PID", "Execution Count", "Data Type", "Data Shape"})
    add_both(title);
  if (has_tensors) {
    header.insert(header.end(), {"Cosine", "Euc Distance", "Max Absolute Err", "Max Relative Err",
                                 "One Thousandth Err Ratio", "Five Thousandth Err Ratio"});
  } else {
    for (const std::string_view name : kAtbStatistics)
      header.push_back(fmt::format("{} Diff", name));
    for (const std::string_view name : kAtbStatistics)
      header.push_back(fmt::format("Relative Err of {}(%)", name));
  }
  std::ranges::for_each(kAtbStatistics, add_both);
  return header;
}

}  // namespace

void compare_atb(const CompareRequest& request, const Console& console) {
  constexpr size_t kTensorMetrics = 6;
  std::map<std::string, AtbRow> goldens;
  for (const AtbRow& row : read_atb_rows(request.golden)) goldens[row.labels[0]] = row;
  std::vector<AtbRow> targets = read_atb_rows(request.target);
  const size_t unpaired =
      std::erase_if(targets, [&](const AtbRow& row) { return !goldens.contains(row.labels[0]); });
  if (targets.empty()) throw Error("The two dumps have no tensor of the same name.");
  if (unpaired > 0)
    console.warn(fmt::format("{} of the target's tensors have no partner.", unpaired));
  const bool has_tensors = !targets[0].file.empty();
  if (has_tensors == goldens[targets[0].labels[0]].file.empty())
    throw Error("One dump has tensors, and the other statistics. Dump both with the same task.");
  const fs::path path = result_path(
      request.output,
      fmt::format("atb_{}_compare_result_{}.xlsx", has_tensors ? "tensor" : "stats", time_stamp()));
  const auto sheet = SheetFile::create(path, SheetFile::Format::kXlsx);
  sheet->begin_sheet("Sheet1", atb_header(has_tensors));
  const auto workers = make_thread_pool(1);
  for (AtbRow& target : targets) {
    AtbRow& golden = goldens[target.labels[0]];
    std::vector<Cell> metrics(kTensorMetrics, {std::string(kNotAvailable)});
    try {
      metrics =
          has_tensors ? atb_metrics(golden, target, *workers) : atb_differences(golden, target);
    } catch (const Error& error) {
      console.warn(error.what());
    }
    std::vector<Cell> row;
    for (size_t i = 0; i < target.labels.size(); ++i)
      row.insert(row.end(), {Cell{target.labels[i]}, Cell{golden.labels[i]}});
    row.insert(row.end(), metrics.begin(), metrics.end());
    for (size_t i = 0; i < kAtbStatistics.size(); ++i)
      row.insert(row.end(), {target.statistics[i], golden.statistics[i]});
    sheet->add_row(row);
  }
  sheet->finish();
  console.say("Wrote " + path.string());
}

}  // namespace numprobe::msprobe
