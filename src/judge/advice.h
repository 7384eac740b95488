#pragma once

#include "judge/run_comparison.h"

namespace numprobe {

// Adds what to try next, given the verdict.
void advise(RunComparison& result, const std::optional<MeasuredCall>& nearest_to_limit,
            const Reader& reader);

}  // namespace numprobe
