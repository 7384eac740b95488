#include "bindings/dlpack_exchange.h"

#include <cstdint>

namespace numprobe {

struct DlpackExchange::Tensor {
  std::byte* data;
  int32_t device_type;
  int32_t device_id;
  int32_t ndim;
  uint8_t type_code;
  uint8_t type_bits;
  uint16_t type_lanes;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
};

namespace {

constexpr const char* kCapsuleName = "dlpack_exchange_api";
constexpr int32_t kCpuDevice = 1;

// Complex types are left to the adapter: DLPack does not tell whether one is lazily conjugated.
DType dtype_of(uint8_t code, uint8_t bits) {
  using enum DType;
  // clang-format off
  switch (code * 1000 + bits) {
    case      8: return kInt8;
    case     16: return kInt16;
    case     32: return kInt32;
    case     64: return kInt64;
    case  1'008: return kUInt8;
    case  2'016: return kFloat16;
    case  2'032: return kFloat32;
    case  2'064: return kFloat64;
    case  4'016: return kBFloat16;
    case  6'008: return kBool;
    case 10'008: return kFloat8E4M3;
    case 12'008: return kFloat8E5M2;
    default:     return kOpaque;
  }
  // clang-format on
}

}  // namespace

std::optional<DlpackExchange> DlpackExchange::from_capsule(nanobind::handle capsule) {
  struct Interface {
    uint32_t major;
    uint32_t minor;
    void* previous;
    void* owning_functions[3];
    Describe describe;
  };
  if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName) == 0) return std::nullopt;
  const auto* api = static_cast<Interface*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
  if (api->major != 1 || api->describe == nullptr) return std::nullopt;
  return DlpackExchange(api->describe);
}

std::optional<TensorView> DlpackExchange::view(nanobind::handle tensor) const {
  Tensor raw{};
  if (describe_(tensor.ptr(), &raw) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const DType dtype = dtype_of(raw.type_code, raw.type_bits);
  if (raw.device_type != kCpuDevice || raw.type_lanes != 1 || dtype == DType::kOpaque ||
      raw.data == nullptr) {
    return std::nullopt;
  }
  Dims shape(raw.shape, raw.shape + raw.ndim);
  Dims strides =
      raw.strides != nullptr ? Dims(raw.strides, raw.strides + raw.ndim) : row_major_strides(shape);
  return TensorView{raw.data + raw.byte_offset, dtype, {std::move(shape), std::move(strides)}};
}

}  // namespace numprobe
