#include "check/encoding.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/element.h"

namespace numprobe {

uint64_t bits_nearest(double number, DType dtype) {
  if (dtype == DType::kFloat64) return std::bit_cast<uint64_t>(number);
  if (dtype == DType::kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(number));
  if (!is_inexact(dtype))
    return static_cast<uint64_t>(std::llrint(std::clamp(number, -0x1p62, 0x1p62)));
  // In every narrower type the positive numbers rise with their bits, up to Inf or NaN.
  const uint64_t sign = uint64_t{1} << (8 * info(dtype).bytes - 1);
  return visit_element(dtype, [&]<typename Element>(Element /*type*/) {
    const auto value = [](uint64_t bits) {
      return static_cast<double>(Element::value(static_cast<typename Element::Bits>(bits)));
    };
    const double size = std::abs(number);
    uint64_t bits = 0;
    for (uint64_t step = sign / 2; step > 0; step /= 2) {
      if (value(bits + step) <= size) bits += step;
    }
    if (bits + 1 < sign && value(bits + 1) - size < size - value(bits)) ++bits;
    return bits | (number < 0 && bits > 0 ? sign : 0);
  });
}

}  // namespace numprobe
