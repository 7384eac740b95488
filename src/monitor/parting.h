#pragma once

#include "analysis/comparison.h"
#include "trace/run.h"

namespace numprobe {

// Finds the first step and parameter in which two monitored runs part by more than noise.
Comparison compare_monitored(const Run& golden, const Run& target, const CompareOptions& options);

}  // namespace numprobe
