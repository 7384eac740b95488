#pragma once

#include "analysis/comparison.h"

namespace numprobe {

Comparison compare_opened(const Run& golden, const Run& target, const CompareOptions& options);

// Recordings, monitored runs or checkpoints, whichever the two are. Throws Error.
Comparison compare_any(const std::filesystem::path& golden, const std::filesystem::path& target,
                       const CompareOptions& options);

}  // namespace numprobe
