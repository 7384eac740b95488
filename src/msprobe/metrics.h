// The metric columns of a row, with msprobe's values.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "kernels/workers.h"
#include "msprobe/gap.h"
#include "report/sheet_file.h"

namespace numprobe::msprobe {

enum class Mode : uint8_t { kTensor, kStatistics, kChecksum };

// Max, min, mean and norm. A scalar fills all four.
using StatisticCells = std::array<Cell, 4>;
void fill_statistics(const DumpLeaf* leaf, StatisticCells& cells);

// These append the cells of their mode.
Gap add_tensor_metrics(const Row& row, const DumpPair& dumps, Workers& workers,
                       std::vector<Cell>& cells);
Gap add_statistic_metrics(const Row& row, const StatisticCells& target,
                          const StatisticCells& golden, bool is_version_8,
                          std::vector<Cell>& cells);
Gap add_checksums(const Row& row, std::vector<Cell>& cells);

}  // namespace numprobe::msprobe
