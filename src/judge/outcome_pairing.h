#pragma once

#include "judge/step_diff.h"

namespace numprobe {

struct OutcomePair {
  SlotPair slots;
  CallId call;  // The target's, which holds its slot.
};

// Finds partners for the outcomes that no paired calls hold: the final state by its name, and the
// results of work that is written differently by their shapes, values and order.
std::vector<OutcomePair> pair_remaining_outcomes(const StepDiff& diff);

}  // namespace numprobe
