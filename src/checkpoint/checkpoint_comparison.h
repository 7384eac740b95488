#pragma once

#include "result/comparison.h"

namespace numprobe {

struct WeightRow : TensorRow {
  bool is_transposed = false;
  std::string tied_to;
};

struct CheckpointComparison : Comparison {
  std::vector<WeightRow> parameters;
  bool lists_all = false;  // Whether its text shows them.
};

// Pairs the tensors of two checkpoints by name, and failing that by content. Throws Error.
CheckpointComparison compare_checkpoints(const std::filesystem::path& golden,
                                         const std::filesystem::path& target,
                                         const CompareOptions& options);

}  // namespace numprobe
