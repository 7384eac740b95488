#pragma once

#include <cstdint>

#include "tensor/layout.h"

namespace numprobe {

// The checksums that other tools' files hold, over a tensor's bytes in row-major order.
enum class Checksum : uint8_t {
  kNone,
  kCrc32,
  kXor,  // Of 64-bit words, the last padded with zeros.
};

uint64_t checksum_of(const TensorView& tensor, Checksum kind);

uint64_t crc32_as_floats(const TensorView& tensor);

}  // namespace numprobe
