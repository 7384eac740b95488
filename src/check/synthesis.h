#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/workers.h"
#include "tensor/dtype.h"
#include "tensor/summary.h"

namespace numprobe {

struct Recipe {
  DType dtype;  // A real one.
  Summary summary;
  uint64_t seed = 0;
  bool repeats = false;    // Some integers come twice.
  bool is_sorted = false;  // For offsets.
  // The lowest integer is a sentinel, such as ignore_index, and the others are not negative.
  bool has_ignore_index = false;
};

// Fills `memory` with elements that have the summary's range, mean and norm, and its shares of
// zeros and masks. Integers repeat as little as their range allows.
void synthesize(const Recipe& recipe, std::span<std::byte> memory, Workers& workers);

}  // namespace numprobe
