// The metric columns of a row, with msprobe's values.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/sheet_file.h"
#include "base/workers.h"
#include "msprobe/commands/gap.h"
#include "msprobe/dump/leaf_values.h"

namespace numprobe::msprobe {

enum class Mode : uint8_t { kTensor, kStatistics, kChecksum };

// Max, min, mean and norm. A scalar fills all four.
using StatisticCells = std::array<Cell, 4>;
void fill_statistics(const DumpLeaf* leaf, StatisticCells& cells);

struct TensorMetrics {
  std::vector<Cell> cells;
  Gap gap;
};

// One for each row. While it has the files open it adds them to `summarised`, if that is set.
std::vector<TensorMetrics> measure_tensors(std::span<const Row> rows, const DumpPair& dumps,
                                           SummarisedFiles* summarised, Workers& workers);

// The cells for two tensors that belong to no dump.
std::vector<Cell> measure_pair(const TensorView& golden, const TensorView& target,
                               Workers& workers);

// These append the cells of their mode.
Gap add_statistic_metrics(const Row& row, const StatisticCells& target,
                          const StatisticCells& golden, bool is_version_8,
                          std::vector<Cell>& cells);
Gap add_checksums(const Row& row, std::vector<Cell>& cells);

}  // namespace numprobe::msprobe
