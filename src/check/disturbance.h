// Perturbs an input a little, and measures the change in the outputs.
#pragma once

#include <cstdint>
#include <vector>

#include "base/workers.h"
#include "record/options.h"
#include "tensor/layout.h"

namespace numprobe {

// Changes a row-major floating-point tensor in place, and returns the relative size of the change.
// Zeros, masks and what is not finite stay.
double disturb(void* elements, DType dtype, int64_t count, Perturbation kind, uint64_t seed);

struct Change {
  double relative = 0;  // Infinite if NaN or Inf is in other places.
  double roundoff = 0;  // Of the result's dtype.
  int64_t output = 0;
};

// That of the floating-point result which changed most.
Change largest_change(const std::vector<TensorView>& plain, const std::vector<TensorView>& rerun,
                      Workers& workers);

}  // namespace numprobe
