#pragma once

#include <functional>

#include "analysis/comparison.h"
#include "trace/run.h"

namespace numprobe {

using RunPair = std::pair<Run, Run>;

// Opens the golden run and the target no further than their comparison needs.
RunPair open_to_compare(const CompareOptions& options,
                        const std::function<RunPair(const Extent&)>& open);

Comparison compare_opened(const Run& golden, const Run& target, const CompareOptions& options);

// Recordings, monitored runs or checkpoints, whichever the two are. Throws Error.
Comparison compare_any(const std::filesystem::path& golden, const std::filesystem::path& target,
                       const CompareOptions& options);

}  // namespace numprobe
