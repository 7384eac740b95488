#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "kernels/position_keys.h"
#include "tensor/layout.h"

namespace numprobe {

// A 64-bit hash of a sequence, for use as a key in memory.
class Fingerprint {
 public:
  Fingerprint& add(uint64_t number) {
    value_ = mix(value_ ^ number);
    return *this;
  }
  Fingerprint& add(std::string_view text) { return add(std::hash<std::string_view>{}(text)); }
  Fingerprint& add(const Dims& dims) {
    for (const int64_t size : dims) add(static_cast<uint64_t>(size));
    return add(dims.size());
  }

  [[nodiscard]] uint64_t value() const { return value_; }

 private:
  uint64_t value_ = 0;
};

}  // namespace numprobe
