// A second, sharper test for one kind of fault: a result that is too large or too small.
//
// Rounding errors point in no particular direction, so they barely change the norm of a tensor with
// many elements, however large they have grown. A wrong factor changes it in full, and norms are
// recorded exactly.
#pragma once

#include <span>

#include "judge/step_diff.h"

namespace numprobe {

// How the elements of an operator's inputs count towards the norm of its result.
enum class Weighting : uint8_t {
  kEven,      // It copies, adds, or scales by a number.
  kWeighted,  // It multiplies tensors, or applies a curve.
  kUnknown,   // The test does not hold.
};

Weighting weighting_of(const Graph& step, CallId call);

// Whether the norm of `result` is off by more than those of `inputs` explain. `expected` is the
// relative error that the result would have without a fault.
bool has_unexplained_norm(const StepDiff& diff, const Link& result,
                          std::span<const Link* const> inputs, double expected,
                          Weighting weighting);

}  // namespace numprobe
