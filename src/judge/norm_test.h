// A second, sharper test for one kind of fault: a result that is too large or too small.
//
// Rounding errors point in no particular direction, so they barely change the norm of a tensor with
// many elements, however large they have grown. A wrong factor changes it in full, and norms are
// recorded exactly.
#pragma once

#include <span>

#include "judge/step_diff.h"

namespace numprobe {

// Whether the norm of `result` is off by more than those of `inputs` explain. `expected` is the
// relative error that the result would have without a fault.
bool has_unexplained_norm(const StepDiff& diff, const Link& result,
                          std::span<const Link* const> inputs, double expected);

// Whether the test holds for the operator: it works element by element, or sums many products.
bool suits_norm_test(const Graph& step, CallId call);

}  // namespace numprobe
