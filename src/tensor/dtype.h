#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace numprobe {

// The numbers are stored in traces.
enum class DType : uint8_t {
  kOpaque = 0,  // Elements that numprobe cannot interpret.
  kFloat64 = 1,
  kFloat32 = 2,
  kFloat16 = 3,
  kBFloat16 = 4,
  kFloat8E4M3 = 5,
  kFloat8E5M2 = 6,
  kFloat8E4M3Fnuz = 7,
  kFloat8E5M2Fnuz = 8,
  kInt8 = 9,
  kInt16 = 10,
  kInt32 = 11,
  kInt64 = 12,
  kUInt8 = 13,
  kUInt16 = 14,
  kUInt32 = 15,
  kUInt64 = 16,
  kBool = 17,
  kComplex32 = 18,
  kComplex64 = 19,
  kComplex128 = 20,
  kLast = kComplex128,
};

struct DTypeInfo {
  std::string_view name;
  size_t bytes;
  DType component;  // The type of a complex number's parts; else the type itself.
  double roundoff;  // Largest relative error of rounding to this type; 0 for exact types.
  double largest;   // Largest finite value of a floating-point type.
  double smallest;  // Smallest positive normal value of a floating-point type.
};

const DTypeInfo& info(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

inline bool is_inexact(DType dtype) { return info(dtype).roundoff > 0; }
// The type with the larger roundoff.
inline DType coarser(DType a, DType b) { return info(a).roundoff >= info(b).roundoff ? a : b; }
inline bool is_complex(DType dtype) { return info(dtype).component != dtype; }

// Finite values at or below this limit are attention masks, not data. It is -Inf for types whose
// whole range is in ordinary use (integers, float8).
double mask_limit(DType dtype);

// Nothing computes in a type of fewer than 16 bits, so a cast to one is work and not rounding.
inline bool is_quantised(DType dtype) {
  return info(dtype).roundoff > info(DType::kBFloat16).roundoff;
}

}  // namespace numprobe
