#pragma once

#include <vector>

#include "judge/step_diff.h"

namespace numprobe {

// For a target module whose operators a compiled graph hides in either run: its settings that
// differ, such as an epsilon. The other run may show them as the arguments of its operators.
std::vector<SlotPair> differing_attributes(const StepDiff& diff, CallId module);

}  // namespace numprobe
