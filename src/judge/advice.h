#pragma once

#include "judge/run_comparison.h"

namespace numprobe {

// Adds what to try next, given the verdict.
void advise(RunComparison& result, const std::optional<MeasuredCall>& nearest_to_limit,
            const Reader& reader);

// For a culprit that may lie in a compiled graph.
void advise_on_compiled(RunComparison& result, const Run& golden, const Run& target);

// Adds the commands that confirm a culprit, or that see through the noise of 16-bit types.
void advise_following(RunComparison& result, const Run& golden, const Run& target);

}  // namespace numprobe
