// How the bits of each real dtype turn into a number.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <type_traits>

#include "tensor/dtype.h"

namespace numprobe {

static_assert(std::endian::native == std::endian::little);

// Each element type has `Bits`, its storage; `Number`, the narrowest of float and double that
// holds it; `value`; and `kIsNumber`, true where the storage already is that number.
template <typename Stored, typename StoredBits, typename Wide>
struct NativeElement {
  using Bits = StoredBits;
  using Number = Wide;
  static constexpr bool kIsNumber = std::is_same_v<Stored, Wide>;
  static constexpr Number value(Bits bits) {
    return static_cast<Number>(std::bit_cast<Stored>(bits));
  }
};

struct BFloat16Element {
  using Bits = uint16_t;
  using Number = float;
  static constexpr bool kIsNumber = false;
  static constexpr float value(Bits bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

// Written without branches so that loops over it vectorise.
struct Float16Element {
  using Bits = uint16_t;
  using Number = float;
  static constexpr bool kIsNumber = false;
  static constexpr float value(Bits bits) {
    const int32_t magnitude = bits & 0x7fff;
    const int32_t is_subnormal = -static_cast<int32_t>(magnitude < 0x0400);
    const int32_t is_special = -static_cast<int32_t>(magnitude >= 0x7c00);
    const int32_t normal = ((magnitude << 13) + (112 << 23)) | (is_special & 0x7f800000);
    const auto subnormal = std::bit_cast<int32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    const int32_t sign = (bits & 0x8000) << 16;
    return std::bit_cast<float>(sign | (subnormal & is_subnormal) | (normal & ~is_subnormal));
  }
};

enum class Float8Specials : uint8_t { kIeee, kAllOnesIsNan, kNegativeZeroIsNan };

template <int kMantissaBits, int kBias, Float8Specials kSpecials>
struct Float8Element {
  using Bits = uint8_t;
  using Number = float;
  static constexpr bool kIsNumber = false;
  static constexpr float value(Bits bits) {
#ifdef __CUDA_ARCH__
    return decode(bits);  // The table is in the host's memory.
#else
    return kValues[bits];
#endif
  }

 private:
  static constexpr float decode(int bits) {
    constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
    constexpr float kInf = std::numeric_limits<float>::infinity();
    const int exponent = (bits & 0x7f) >> kMantissaBits;
    const int mantissa = bits & ((1 << kMantissaBits) - 1);
    if (kSpecials == Float8Specials::kNegativeZeroIsNan && bits == 0x80) return kNan;
    if (kSpecials == Float8Specials::kAllOnesIsNan && (bits & 0x7f) == 0x7f) return kNan;
    if (kSpecials == Float8Specials::kIeee && exponent == 0x7f >> kMantissaBits) {
      if (mantissa != 0) return kNan;
      return bits < 0x80 ? kInf : -kInf;
    }
    const int64_t steps =
        exponent == 0 ? mantissa : int64_t{mantissa + (1 << kMantissaBits)} << (exponent - 1);
    const float magnitude =
        static_cast<float>(steps) / static_cast<float>(1 << (kBias - 1 + kMantissaBits));
    return bits < 0x80 ? magnitude : -magnitude;
  }

  static constexpr auto kValues = [] {
    std::array<float, 256> values{};
    for (size_t bits = 0; bits < values.size(); ++bits) {
      values[bits] = decode(static_cast<int>(bits));
    }
    return values;
  }();
};

struct BoolElement {
  using Bits = uint8_t;
  using Number = float;
  static constexpr bool kIsNumber = false;
  static constexpr float value(Bits bits) { return static_cast<float>(bits != 0); }
};

template <typename Element>
typename Element::Bits load_bits(const std::byte* elements, size_t index) {
  typename Element::Bits bits;
  std::memcpy(&bits, elements + index * sizeof bits, sizeof bits);
  return bits;
}

// Calls `visit` with an object of the element type of `dtype`, which must be real.
template <typename Visitor>
decltype(auto) visit_element(DType dtype, const Visitor& visit) {
  using enum Float8Specials;
  // clang-format off
  switch (dtype) {
    case DType::kFloat64:        return visit(NativeElement<double, uint64_t, double>{});
    case DType::kFloat32:        return visit(NativeElement<float, uint32_t, float>{});
    case DType::kFloat16:        return visit(Float16Element{});
    case DType::kBFloat16:       return visit(BFloat16Element{});
    case DType::kFloat8E4M3:     return visit(Float8Element<3, 7, kAllOnesIsNan>{});
    case DType::kFloat8E5M2:     return visit(Float8Element<2, 15, kIeee>{});
    case DType::kFloat8E4M3Fnuz: return visit(Float8Element<3, 8, kNegativeZeroIsNan>{});
    case DType::kFloat8E5M2Fnuz: return visit(Float8Element<2, 16, kNegativeZeroIsNan>{});
    case DType::kInt8:           return visit(NativeElement<int8_t, uint8_t, float>{});
    case DType::kInt16:          return visit(NativeElement<int16_t, uint16_t, float>{});
    case DType::kInt32:          return visit(NativeElement<int32_t, uint32_t, double>{});
    case DType::kInt64:          return visit(NativeElement<int64_t, uint64_t, double>{});
    case DType::kUInt8:          return visit(NativeElement<uint8_t, uint8_t, float>{});
    case DType::kUInt16:         return visit(NativeElement<uint16_t, uint16_t, float>{});
    case DType::kUInt32:         return visit(NativeElement<uint32_t, uint32_t, double>{});
    case DType::kUInt64:         return visit(NativeElement<uint64_t, uint64_t, double>{});
    case DType::kBool:           return visit(BoolElement{});
    default:                     throw std::invalid_argument("not a real dtype");
  }
  // clang-format on
}

}  // namespace numprobe
