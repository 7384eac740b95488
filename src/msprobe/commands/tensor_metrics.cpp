#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "base/error.h"
#include "base/in_parallel.h"
#include "import/stored_tensor.h"
#include "kernels/difference.h"
#include "kernels/row_major_reader.h"
#include "kernels/summarize.h"
#include "msprobe/commands/metrics.h"
#include "msprobe/commands/spelling.h"

namespace numprobe::msprobe {
namespace {

using enum Gap::Size;

constexpr size_t kTensorMetrics = 6;
constexpr const char* kUnsupported = "unsupported";

Cell rounded(double number, int decimals = 12) {
  return Cell::of(std::strtod(fmt::format("{:.{}f}", number, decimals).c_str(), nullptr));
}

// msprobe reads integers as float64, which changes what stands in for a golden zero.
double max_relative_of_integers(const TensorView& golden, const TensorView& target,
                                Workers& workers) {
  constexpr int64_t kChunk = 1 << 16;
  const int64_t count = element_count(golden.layout.shape);
  double largest = 0;
  for (int64_t first = 0; first < count; first += kChunk) {
    const Layout layout = Layout::row_major({std::min(kChunk, count - first)});
    const std::vector<double> wide_golden = read_numbers(golden, first, layout.shape[0]);
    const std::vector<double> wide_target = read_numbers(as_real(target), first, layout.shape[0]);
    const Difference part = difference({wide_golden.data(), DType::kFloat64, layout},
                                       {wide_target.data(), DType::kFloat64, layout}, workers);
    largest = std::max(largest, part.max_relative);
  }
  return largest;
}

// Much cheaper to find out than a difference, and true of all that precedes a fault.
bool are_same_bytes(const TensorView& golden, const TensorView& target) {
  const int64_t count = element_count(golden.layout.shape);
  return golden.dtype == target.dtype && golden.layout == target.layout && count > 0 &&
         golden.layout == Layout::row_major(golden.layout.shape) &&
         std::memcmp(golden.data, target.data,
                     static_cast<size_t>(count) * info(golden.dtype).bytes) == 0;
}

Cell cosine_cell(const Difference& found, const TensorView& golden, const TensorView& target,
                 Workers& workers) {
  if (element_count(golden.layout.shape) == 1) return {kUnsupported};
  if (found.cosine == 0 &&
      (summarize(golden, workers).norm == 0 || summarize(target, workers).norm == 0)) {
    return {"Nan"};
  }
  return rounded(found.cosine, found.cosine > 0.9999 ? 6 : 12);
}

Gap add_measured(const Row& row, const TensorView& golden, const TensorView& target,
                 Workers& workers, std::vector<Cell>& cells) {
  if (const auto gap = gap_of_shapes(as_real(golden).layout.shape, as_real(target).layout.shape)) {
    cells.insert(cells.end(), kTensorMetrics, {"shape unmatched"});
    return *gap;
  }
  Difference found =
      are_same_bytes(golden, target) ? Difference{} : difference(golden, target, workers);
  const bool is_one_number = element_count(target.layout.shape) == 1 &&
                             (target.layout.shape.empty() || row.leaf->data_name.ends_with(".pt"));
  if (found.max_relative >= 0x1p23 && !is_inexact(golden.dtype)) {
    found.max_relative = max_relative_of_integers(golden, target, workers);
  }
  const bool specials_differ = found.special_mismatches > 0;
  if (is_one_number) {
    const auto cell = [&](double error) { return specials_differ ? Cell{"Nan"} : rounded(error); };
    cells.insert(cells.end(), {{kUnsupported},
                               {kUnsupported},
                               cell(found.max_absolute),
                               cell(found.max_relative),
                               {kUnsupported},
                               {kUnsupported}});
  } else if (specials_differ) {
    cells.insert(cells.end(), kTensorMetrics, {std::string(kNotAvailable)});
  } else {
    cells.insert(cells.end(),
                 {cosine_cell(found, golden, target, workers), Cell::of(found.distance),
                  rounded(found.max_absolute), rounded(found.max_relative),
                  rounded(found.within_thousandth), rounded(found.within_five_thousandths)});
  }
  if (specials_differ) return gap_of(HUGE_VAL, 0, row);
  if (found.distance == 0) return {};
  const std::optional<double> norm = row.golden->norm;
  const bool is_sound = norm && *norm < -mask_limit(golden.dtype);
  return gap_of(found.distance, is_sound ? *norm : summarize(golden, workers).norm, row);
}

using NoteFile = std::function<void(const std::filesystem::path&, const TensorView&, Workers&)>;

Gap add_tensor_metrics(const Row& row, const DumpPair& dumps, const NoteFile& note,
                       Workers& workers, std::vector<Cell>& cells) {
  const auto read = [&](const MsprobeDump& dump, const DumpLeaf& leaf) {
    const std::filesystem::path file = dump.tensor_file(leaf);
    StoredTensor stored = read_tensor_file(file);
    note(file, stored.view, workers);
    return stored;
  };
  std::optional<Gap> gap = gap_without_elements(row);
  if (!gap && (row.leaf->data_name.empty() || row.golden->data_name.empty())) {
    gap = Gap{kNotCompared, "a dump kept no file of this tensor"};
  }
  try {
    if (!gap) {
      const StoredTensor golden = read(dumps.golden, *row.golden);
      const StoredTensor target = read(dumps.target, *row.leaf);
      return add_measured(row, golden.view, target.view, workers, cells);
    }
  } catch (const Error& error) {
    gap = Gap{kNotCompared, error.what()};
  }
  cells.insert(cells.end(), kTensorMetrics, {kUnsupported});
  return *gap;
}

}  // namespace

std::vector<Cell> measure_pair(const TensorView& golden, const TensorView& target,
                               Workers& workers) {
  const DumpEntry entry;
  const DumpLeaf leaf;
  std::vector<Cell> cells;
  add_measured({&entry, &leaf, &entry, &leaf}, golden, target, workers, cells);
  return cells;
}

std::vector<TensorMetrics> measure_tensors(std::span<const Row> rows, const DumpPair& dumps,
                                           SummarisedFiles* summarised, Workers& workers) {
  std::mutex mutex;
  const NoteFile note = [&](const auto& file, const TensorView& tensor, Workers& own) {
    if (summarised == nullptr) return;
    ImportedTensor read = imported(tensor, own);
    const std::scoped_lock lock(mutex);
    summarised->emplace(file.native(), std::move(read));
  };
  // Threads share the elements of a large tensor, and take small ones whole.
  const auto is_large = [&](size_t i) {
    constexpr int64_t kLarge = int64_t{1} << 24;
    return within_limits(rows[i].leaf->shape) && element_count(rows[i].leaf->shape) > kLarge;
  };
  std::vector<TensorMetrics> all(rows.size());
  const auto measure = [&](size_t i, Workers& own) {
    all[i].gap = add_tensor_metrics(rows[i], dumps, note, own, all[i].cells);
  };
  in_parallel(workers, rows.size(), [&](size_t i) {
    if (!is_large(i)) measure(i, *make_thread_pool(1));
  });
  for (size_t i = 0; i < rows.size(); ++i) {
    if (is_large(i)) measure(i, workers);
  }
  return all;
}

}  // namespace numprobe::msprobe
