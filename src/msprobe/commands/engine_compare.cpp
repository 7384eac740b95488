// `compare --consistent_check`: a trainer's dump against an inference engine's.
#include <fmt/format.h>

#include <cmath>
#include <cstdlib>
#include <deque>

#include "base/text.h"
#include "import/stored_tensor.h"
#include "kernels/row_major_reader.h"
#include "msprobe/commands/engine_pairs.h"
#include "msprobe/commands/file_pairs.h"
#include "msprobe/commands/result_table.h"
#include "msprobe/commands/spelling.h"

namespace numprobe::msprobe {
namespace {

// Fused modules share their input.
std::span<const TensorPieces::value_type> distinct_pieces(const TensorPieces& pieces) {
  const DumpLeaf::Side side = pieces.front().second->side;
  const bool is_shared = side == DumpLeaf::Side::kInput || side == DumpLeaf::Side::kKeyword;
  return std::span(pieces).first(is_shared ? 1 : pieces.size());
}

// Parameters are joined along their first axis, and outputs along their last.
size_t joining_axis(const DumpLeaf& leaf) {
  return leaf.side == DumpLeaf::Side::kParameter || leaf.shape.empty() ? 0 : leaf.shape.size() - 1;
}

DumpLeaf joined_leaf(const TensorPieces& pieces) {
  DumpLeaf whole = *pieces.front().second;
  const size_t axis = joining_axis(whole);
  for (const auto& [entry, leaf] : distinct_pieces(pieces).subspan(1)) {
    Dims fitting = whole.shape;
    if (axis < std::min(fitting.size(), leaf->shape.size())) fitting[axis] = leaf->shape[axis];
    if (fitting.empty() || fitting != leaf->shape || !within_limits(whole.shape) ||
        !within_limits(fitting))
      throw Error(row_name(*entry, *leaf) + " does not fit to the tensors that it is fused with.");
    const auto join = [&](std::optional<double> DumpLeaf::* figure, const auto& of_both) {
      const bool are_known = whole.*figure && leaf->*figure;
      whole.*figure =
          are_known ? std::optional(of_both(*(whole.*figure), *(leaf->*figure))) : std::nullopt;
    };
    whole.shape[axis] += leaf->shape[axis];
    const double share =
        static_cast<double>(leaf->shape[axis]) / static_cast<double>(whole.shape[axis]);
    join(&DumpLeaf::max, [](double a, double b) { return std::isnan(b) ? b : std::max(a, b); });
    join(&DumpLeaf::min, [](double a, double b) { return std::isnan(b) ? b : std::min(a, b); });
    join(&DumpLeaf::mean, [&](double a, double b) { return a * (1 - share) + b * share; });
    join(&DumpLeaf::norm, [](double a, double b) { return std::hypot(a, b); });
    whole.data_name.clear();
  }
  return whole;
}

std::vector<double> joined_numbers(const MsprobeDump& dump, const TensorPieces& pieces) {
  std::vector<StoredTensor> tensors;
  for (const auto& [entry, leaf] : distinct_pieces(pieces)) {
    const TensorView& view = tensors.emplace_back(read_tensor_file(dump.tensor_file(*leaf))).view;
    if (view.layout.shape != leaf->shape)
      throw Error(leaf->data_name + " has another shape than dump.json says");
  }
  const DumpLeaf& first = *pieces.front().second;
  int64_t rows = 1;
  for (size_t axis = 0; axis < joining_axis(first); ++axis) rows *= first.shape[axis];
  std::vector<double> numbers;
  for (int64_t row = 0; row < rows; ++row) {
    for (const StoredTensor& tensor : tensors) {
      const int64_t length = element_count(tensor.view.layout.shape) / rows;
      std::ranges::copy(read_numbers(tensor.view, row * length, length),
                        std::back_inserter(numbers));
    }
  }
  return numbers;
}

void measure_joined(const EnginePair& pair, const Row& row, const DumpPair& dumps, Workers& workers,
                    TensorMetrics& metrics) {
  if (row.golden == nullptr || gap_without_elements(row) ||
      distinct_pieces(pair.trainer).size() + distinct_pieces(pair.engine).size() == 2)
    return;
  try {
    const std::vector<double> target = joined_numbers(dumps.target, pair.trainer);
    const std::vector<double> golden = joined_numbers(dumps.golden, pair.engine);
    metrics.cells =
        measure_pair({golden.data(), DType::kFloat64, Layout::row_major(row.golden->shape)},
                     {target.data(), DType::kFloat64, Layout::row_major(row.leaf->shape)}, workers);
    const Cell& distance = metrics.cells[1];
    const double error = distance.kind == Cell::Kind::kNumber
                             ? std::strtod(distance.text.c_str(), nullptr)
                             : HUGE_VAL;
    metrics.gap = gap_of_shapes(row.golden->shape, row.leaf->shape)
                      .value_or(gap_of(error, row.golden->norm.value_or(0), row));
  } catch (const Error& error) {
    metrics.gap = {Gap::Size::kNotCompared, error.what()};
  }
}

std::string names_of_pieces(const TensorPieces& pieces) {
  std::string names;
  for (const auto& [entry, leaf] : pieces)
    names.append(names.empty() ? "" : ";  ").append(row_name(*entry, *leaf));
  return pieces.empty() ? std::string(kNotAvailable) : names;
}

// Returns how many rows have each result.
std::array<int64_t, 3> write_engine_sheet(const DumpPair& dumps, SheetFile& sheet,
                                          Workers& workers) {
  const std::vector<EnginePair> pairs = pair_with_engine(dumps);
  std::deque<DumpLeaf> leaves;
  std::vector<Row> rows;
  for (const EnginePair& pair : pairs) {
    Row& row = rows.emplace_back(
        Row{pair.trainer[0].first, &leaves.emplace_back(joined_leaf(pair.trainer))});
    if (pair.engine.empty()) continue;
    row.golden_entry = pair.engine[0].first;
    row.golden = &leaves.emplace_back(joined_leaf(pair.engine));
  }
  const bool has_tensors = dumps.golden.task == "tensor" && dumps.target.task == "tensor";
  std::vector<TensorMetrics> measured;
  if (has_tensors) measured = measure_tensors(rows, dumps, nullptr, workers);
  for (size_t i = 0; i < measured.size(); ++i)
    measure_joined(pairs[i], rows[i], dumps, workers, measured[i]);
  // No call is blamed, so a row that is far off gets a warning.
  std::promise<RunComparison> judgement;
  RunComparison without_culprits;
  without_culprits.verdict = Verdict::kDiverged;
  judgement.set_value(std::move(without_culprits));
  const std::shared_future<RunComparison> comparison = judgement.get_future();
  const DumpStacks stacks = read_msprobe_stacks(dumps.target.folder);
  ResultTable table(stacks, has_tensors ? Mode::kTensor : Mode::kStatistics, false,
                    std::move(measured));
  sheet.begin_sheet("Sheet1", table.header());
  std::array<int64_t, 3> results{};
  auto pair = pairs.begin();
  table.fill(rows, {comparison}, [&](std::span<const ResultRow> some) {
    for (const ResultRow& row : some) {
      std::vector<Cell> cells = row.cells;
      cells[0] = {names_of_pieces(pair->trainer)};
      cells[1] = {names_of_pieces((pair++)->engine)};
      sheet.add_row(cells);
      ++results.at(static_cast<size_t>(row.result));
    }
  });
  sheet.finish();
  return results;
}

}  // namespace

void compare_with_engine(const CompareRequest& request, const Console& console) {
  const auto workers = make_thread_pool();
  const std::string stamp = time_stamp();
  for (const FilePair& files : pair_files(request, console)) {
    const DumpPair dumps{std::make_shared<MsprobeDump>(read_msprobe_dump(files.golden.file)),
                         std::make_shared<MsprobeDump>(read_msprobe_dump(files.target.file))};
    const std::filesystem::path path =
        result_path(request.output, fmt::format("compare_result{}_{}.{}", files.suffix, stamp,
                                                request.as_xlsx ? "xlsx" : "csv"));
    using Format = SheetFile::Format;
    const auto sheet = SheetFile::create(path, request.as_xlsx ? Format::kXlsx : Format::kCsv);
    const std::array<int64_t, 3> results = write_engine_sheet(dumps, *sheet, *workers);
    if (results[0] + results[1] == 0)
      console.warn(files.target.file.string() + " has no modules. Dump at level L0 or mix.");
    console.say(fmt::format("{}: {} pass, {} warning", path.string(), grouped(results[0]),
                            grouped(results[1])));
  }
}

}  // namespace numprobe::msprobe
