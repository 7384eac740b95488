#pragma once

#include "analysis/comparison.h"

namespace numprobe {

// Adds what to try next, given the verdict.
void advise(Comparison& result, const std::optional<MeasuredCall>& closest_call);

}  // namespace numprobe
