// The length of a JSON header, the header, and the elements.
#include <fmt/format.h>

#include "base/json_option.h"
#include "checkpoint/checkpoint.h"
#include "import/stored_tensor.h"
#include "trace/bytes.h"

namespace numprobe {
namespace {

DType safetensors_dtype(std::string_view code) {
  using enum DType;
  constexpr std::array<std::pair<std::string_view, DType>, 16> kCodes{{{"F64", kFloat64},
                                                                       {"F32", kFloat32},
                                                                       {"F16", kFloat16},
                                                                       {"BF16", kBFloat16},
                                                                       {"F8_E4M3", kFloat8E4M3},
                                                                       {"F8_E5M2", kFloat8E5M2},
                                                                       {"I8", kInt8},
                                                                       {"I16", kInt16},
                                                                       {"I32", kInt32},
                                                                       {"I64", kInt64},
                                                                       {"U8", kUInt8},
                                                                       {"U16", kUInt16},
                                                                       {"U32", kUInt32},
                                                                       {"U64", kUInt64},
                                                                       {"BOOL", kBool},
                                                                       {"C64", kComplex64}}};
  const auto* const found =
      std::ranges::find(kCodes, code, [](const auto& item) { return item.first; });
  return found == kCodes.end() ? kOpaque : found->second;
}

}  // namespace

void add_safetensors(std::span<const std::byte> bytes, Checkpoint& checkpoint) {
  constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // As the format's own library has it.
  const uint64_t length = bytes.size() < 8 ? UINT64_MAX : ByteReader(bytes).fixed<uint64_t>();
  if (length > kMaxHeaderBytes || length > bytes.size() - sizeof length)
    throw Error("it is cut off, or not in the safetensors format");
  const rapidjson::Document header =
      parse_json({reinterpret_cast<const char*>(bytes.data()) + sizeof length, length});
  const std::span<const std::byte> data = bytes.subspan(sizeof length + length);
  for (const auto& [name, entry] : Option("its header", header).members()) {
    if (name == "__metadata__") continue;
    std::string code;
    Dims shape;
    Dims range;
    for (const auto& [key, field] : entry.members()) {
      if (key == "dtype") code = field.text();
      if (key != "shape" && key != "data_offsets") continue;
      for (const Option& number : field.items())
        (key == "shape" ? shape : range).push_back(number.count());
    }
    if (!within_limits(shape) || range.size() != 2 || range[0] > range[1])
      throw Error(fmt::format("the shape or the offsets of {:.100} are not valid", name));
    if (range[1] > std::ssize(data)) throw Error("it is cut off");
    TensorView view{nullptr, safetensors_dtype(code), Layout::row_major(shape)};
    if (view.dtype == DType::kOpaque) {
      checkpoint.unread.push_back(fmt::format("{} has the dtype {:.20}.", name, code));
      continue;
    }
    point_at(view,
             data.subspan(static_cast<size_t>(range[0]), static_cast<size_t>(range[1] - range[0])));
    checkpoint.tensors.push_back(NamedTensor::whole(std::string(name), view));
  }
}

}  // namespace numprobe
