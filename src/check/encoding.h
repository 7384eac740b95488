#pragma once

#include <cstdint>

#include "tensor/dtype.h"

namespace numprobe {

// The bits of the number of a real dtype that is nearest to `number`; past its range, of the
// largest.
uint64_t bits_nearest(double number, DType dtype);

}  // namespace numprobe
