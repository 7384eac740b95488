#pragma once

#include <cstdint>

#include "base/workers.h"
#include "tensor/layout.h"

namespace numprobe {

// Element-by-element measures of a target against a golden tensor, computed in double over the
// positions where both are ordinary (see Summary).
//
// The relative error of an element is |target - golden| / |golden|. Where golden is 0 the divisor
// is 2^-23, or 2^-52 if both tensors are float64.
struct Difference {
  double cosine = 1;  // 1 if both tensors are zero, 0 if only one is.
  double distance = 0;
  double max_absolute = 0;
  double max_relative = 0;
  double within_thousandth = 1;        // Share of elements with a relative error below 0.1%.
  double within_five_thousandths = 1;  // The same below 0.5%.
  int64_t special_mismatches = 0;      // Positions with NaN, Inf or a mask on one side only.
};

// The tensors may differ in dtype and strides, but must hold equally many real numbers.
Difference difference(const TensorView& golden, const TensorView& target, Workers& workers);

}  // namespace numprobe
