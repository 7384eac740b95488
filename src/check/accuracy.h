// How a result lies to a more exact reference, element by element.
#pragma once

#include "base/workers.h"
#include "tensor/layout.h"

namespace numprobe {

// A unit is the distance between two numbers of the result's dtype at the reference's size.
// Elements whose reference is not finite, out of that dtype's range or a mask have no error.
struct Accuracy {
  double count = 0;
  double reference_squares = 0;
  double reference_peak = 0;
  double error_squares = 0;
  double largest_error = 0;
  double largest_excess = 0;  // Of an error over four units.
  double unit_squares = 0;
  double largest_units = 0;
  double unequal = 0;
  double toward_zero = 0;  // Among the unequal,
  double truncated = 0;    // and of those, the ones that are over half a unit off.
  double lost = 0;         // Not finite, or no mask, unlike the reference.
};

// They must have equally many elements. `dtype` is the one whose units count.
Accuracy measure_accuracy(const TensorView& result, const TensorView& reference, DType dtype,
                          Workers& workers);

// The size of one unit of `type` at a finite `number`.
double unit_at(double number, const DTypeInfo& type);

}  // namespace numprobe
