#pragma once

#include "analysis/comparison.h"

namespace numprobe {

// Pairs the tensors of two checkpoints by name, and failing that by content. Throws Error.
Comparison compare_checkpoints(const std::filesystem::path& golden,
                               const std::filesystem::path& target, const CompareOptions& options);

}  // namespace numprobe
