// The SIMD core of summarize().
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "tensor/dtype.h"
#include "tensor/summary.h"

namespace numprobe {

// A summary in the making: `partial` holds all but mean and norm.
struct Totals {
  Totals() {
    partial.min = std::numeric_limits<double>::infinity();
    partial.max = -partial.min;
  }

  Summary partial;
  Sketch sketch{};
  // The wide exponent holds the square of any double.
  long double sum = 0;
  long double squares = 0;
};

// Sums run in the element's own lane type for this many blocks and are then moved to double, which
// keeps their error near one float32 rounding whatever the tensor's size.
inline constexpr size_t kChunkBlocks = 64;

// Adds up to kChunkBlocks whole blocks of packed elements of a real dtype.
void add_blocks(DType dtype, const std::byte* elements, uint64_t first_block, size_t blocks,
                Totals& totals);

// The instruction set that the kernels run on, such as "AVX2".
const char* simd_target();

}  // namespace numprobe
