// A .bin file of ATB's: lines of "key=value" up to "$End=1", then the elements.
#pragma once

#include <cstddef>
#include <span>

#include "tensor/layout.h"

namespace numprobe::msprobe {

// It points into `bytes`. Throws Error, without the file's name.
TensorView atb_tensor(std::span<const std::byte> bytes);

}  // namespace numprobe::msprobe
