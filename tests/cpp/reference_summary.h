// The summary as docs/format.md words it: one element at a time, in long double. It shares no code
// with the kernels.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <random>
#include <vector>

#include "tensor/layout.h"
#include "tensor/summary.h"

namespace numprobe::reference {

inline uint64_t mix(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

inline uint64_t word_key(uint64_t word) { return (mix(~word) >> 32) | 1; }

inline long double binary_float(uint64_t bits, int exponent_bits, int mantissa_bits, int bias,
                                bool has_inf) {
  const uint64_t mantissa = bits & ((uint64_t{1} << mantissa_bits) - 1);
  const int exponent = static_cast<int>((bits >> mantissa_bits) & ((1U << exponent_bits) - 1));
  const long double sign = ((bits >> (exponent_bits + mantissa_bits)) & 1) != 0 ? -1 : 1;
  if (has_inf && exponent == (1 << exponent_bits) - 1) return mantissa != 0 ? NAN : sign * INFINITY;
  const uint64_t whole = exponent == 0 ? mantissa : mantissa + (uint64_t{1} << mantissa_bits);
  return sign *
         std::ldexp(static_cast<long double>(whole), std::max(exponent, 1) - bias - mantissa_bits);
}

inline long double number(DType dtype, uint64_t bits) {
  using enum DType;
  // clang-format off
  switch (dtype) {
    case kFloat64:        return binary_float(bits, 11, 52, 1023, true);
    case kFloat32:        return binary_float(bits, 8, 23, 127, true);
    case kFloat16:        return binary_float(bits, 5, 10, 15, true);
    case kBFloat16:       return binary_float(bits, 8, 7, 127, true);
    case kFloat8E5M2:     return binary_float(bits, 5, 2, 15, true);
    case kFloat8E4M3:     return (bits & 0x7f) == 0x7f ? NAN : binary_float(bits, 4, 3, 7, false);
    case kFloat8E4M3Fnuz: return bits == 0x80 ? NAN : binary_float(bits, 4, 3, 8, false);
    case kFloat8E5M2Fnuz: return bits == 0x80 ? NAN : binary_float(bits, 5, 2, 16, false);
    case kInt8:           return static_cast<int8_t>(bits);
    case kInt16:          return static_cast<int16_t>(bits);
    case kInt32:          return static_cast<int32_t>(bits);
    case kInt64:          return static_cast<double>(static_cast<int64_t>(bits));
    case kBool:           return bits != 0 ? 1 : 0;
    default:              return static_cast<double>(bits);
  }
  // clang-format on
}

// The bits of a real tensor's elements in row-major order.
inline std::vector<uint64_t> elements_of(const TensorView& tensor) {
  const size_t bytes = info(tensor.dtype).bytes;
  const Layout& layout = tensor.layout;
  std::vector<uint64_t> elements(static_cast<size_t>(element_count(layout.shape)));
  for (size_t i = 0; i < elements.size(); ++i) {
    int64_t offset = 0;
    auto rest = static_cast<int64_t>(i);
    for (size_t dim = layout.shape.size(); dim-- > 0; rest /= layout.shape[dim]) {
      offset += rest % layout.shape[dim] * layout.strides[dim];
    }
    std::memcpy(&elements[i],
                static_cast<const char*>(tensor.data) + static_cast<size_t>(offset) * bytes, bytes);
  }
  return elements;
}

inline Summary summarize(const TensorView& complex_or_real) {
  const TensorView tensor = as_real(complex_or_real);
  const DTypeInfo& type = info(tensor.dtype);
  Summary summary;
  long double sum = 0;
  long double squares = 0;
  std::vector<long double> sketch(kSketchBuckets);
  for (const uint64_t bits : elements_of(tensor)) {
    const auto index = static_cast<uint64_t>(summary.count++);
    const uint64_t lane = index % 64;
    const uint64_t signs = mix(index / 64);
    const uint64_t factor = mix(signs) | 1;
    summary.digest += factor * (type.bytes == 8 ? (bits & 0xffffffff) * word_key(2 * lane) +
                                                      (bits >> 32) * word_key(2 * lane + 1)
                                                : bits * word_key(lane));
    const long double x = number(tensor.dtype, bits);
    const bool is_mask = type.roundoff > 0 && type.bytes > 1 && x <= -type.largest / 2;
    if (!std::isfinite(x) || is_mask) {
      const uint64_t sign_class = x > 0 ? 2 : 3;
      summary.pattern += factor * (std::isnan(x) ? 1 : sign_class) * word_key(lane);
      int64_t& infs = x > 0 ? summary.positive_infs : summary.negative_infs;
      int64_t& finite_or_inf = std::isinf(x) ? infs : summary.masks;
      ++(std::isnan(x) ? summary.nans : finite_or_inf);
      continue;
    }
    const bool is_first = summary.ordinary() == 1;
    summary.min = is_first ? static_cast<double>(x) : std::min(summary.min, static_cast<double>(x));
    summary.max = is_first ? static_cast<double>(x) : std::max(summary.max, static_cast<double>(x));
    summary.zeros += x == 0 ? 1 : 0;
    sum += x;
    squares += x * x;
    sketch[lane ^ (mix(signs) >> 58)] += ((signs >> (63 - lane)) & 1) != 0 ? -x : x;
  }
  if (summary.ordinary() > 0)
    summary.mean = static_cast<double>(sum / static_cast<long double>(summary.ordinary()));
  summary.norm = static_cast<double>(std::sqrt(squares));
  Sketch buckets;
  for (size_t bucket = 0; bucket < kSketchBuckets; ++bucket)
    buckets[bucket] = static_cast<double>(sketch[bucket]);
  summary.sketch = buckets;
  return summary;
}

}  // namespace numprobe::reference
