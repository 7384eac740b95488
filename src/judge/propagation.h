#pragma once

#include "judge/error_model.h"

namespace numprobe {

// What the inputs' errors become in one output, to first order.
struct Spread {
  double typical = 0;  // If each error is spread over its tensor as rounding spreads it.
  double worst = 0;    // If it sits where the operator is most sensitive.
  double jump = 0;     // What a few elements that cross a discontinuity add.
};

// `accumulator` is the roundoff of the sums inside the kernel.
Spread propagate(const OperatorResult& result, OperatorKind kind, double accumulator);

}  // namespace numprobe
