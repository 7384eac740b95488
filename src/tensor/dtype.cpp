#include "tensor/dtype.h"

#include <array>
#include <cfloat>
#include <limits>

namespace numprobe {
namespace {

using enum DType;

constexpr std::array<DTypeInfo, static_cast<size_t>(kLast) + 1> kInfos{{
    {"opaque", 1, kOpaque, 0, 0, 0},
    {"float64", 8, kFloat64, 0x1p-53, DBL_MAX, DBL_MIN},
    {"float32", 4, kFloat32, 0x1p-24, FLT_MAX, FLT_MIN},
    {"float16", 2, kFloat16, 0x1p-11, 65504, 0x1p-14},
    {"bfloat16", 2, kBFloat16, 0x1p-8, 0x1.fep127, FLT_MIN},
    {"float8_e4m3fn", 1, kFloat8E4M3, 0x1p-4, 448, 0x1p-6},
    {"float8_e5m2", 1, kFloat8E5M2, 0x1p-3, 57344, 0x1p-14},
    {"float8_e4m3fnuz", 1, kFloat8E4M3Fnuz, 0x1p-4, 240, 0x1p-7},
    {"float8_e5m2fnuz", 1, kFloat8E5M2Fnuz, 0x1p-3, 57344, 0x1p-15},
    {"int8", 1, kInt8, 0, 0, 0},
    {"int16", 2, kInt16, 0, 0, 0},
    {"int32", 4, kInt32, 0, 0, 0},
    {"int64", 8, kInt64, 0, 0, 0},
    {"uint8", 1, kUInt8, 0, 0, 0},
    {"uint16", 2, kUInt16, 0, 0, 0},
    {"uint32", 4, kUInt32, 0, 0, 0},
    {"uint64", 8, kUInt64, 0, 0, 0},
    {"bool", 1, kBool, 0, 0, 0},
    {"complex32", 4, kFloat16, 0x1p-11, 65504, 0x1p-14},
    {"complex64", 8, kFloat32, 0x1p-24, FLT_MAX, FLT_MIN},
    {"complex128", 16, kFloat64, 0x1p-53, DBL_MAX, DBL_MIN},
}};

}  // namespace

const DTypeInfo& info(DType dtype) { return kInfos[static_cast<size_t>(dtype)]; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t code = 0; code < kInfos.size(); ++code) {
    if (kInfos[code].name == name) return static_cast<DType>(code);
  }
  return std::nullopt;
}

double mask_limit(DType dtype) {
  const DTypeInfo& type = info(dtype);
  if (type.roundoff == 0 || type.bytes == 1) return -std::numeric_limits<double>::infinity();
  return -type.largest / 2;
}

}  // namespace numprobe
