#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/number_set.h"
#include "import/stored_tensor.h"
#include "trace/bytes.h"

namespace numprobe {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// What follows `key` in the header, which is a Python dict.
std::string_view after(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  const size_t start = header.find_first_not_of(' ', colon + 1);
  if (colon == std::string_view::npos || start == std::string_view::npos) {
    throw Error(fmt::format("its header has no {}", key));
  }
  return header.substr(start);
}

DType dtype_of(std::string_view text) {
  using enum DType;
  // MindSpore gives bfloat16, which NumPy lacks, the last three codes.
  constexpr std::array<std::pair<std::string_view, DType>, 17> kCodes{{{"f8", kFloat64},
                                                                       {"f4", kFloat32},
                                                                       {"f2", kFloat16},
                                                                       {"i1", kInt8},
                                                                       {"i2", kInt16},
                                                                       {"i4", kInt32},
                                                                       {"i8", kInt64},
                                                                       {"u1", kUInt8},
                                                                       {"u2", kUInt16},
                                                                       {"u4", kUInt32},
                                                                       {"u8", kUInt64},
                                                                       {"b1", kBool},
                                                                       {"c8", kComplex64},
                                                                       {"c16", kComplex128},
                                                                       {"V2", kBFloat16},
                                                                       {"T2", kBFloat16},
                                                                       {"E2", kBFloat16}}};
  const std::string_view code = text.substr(1, text.find_first_of("'\"", 1) - 1);
  for (const auto& [name, dtype] : kCodes) {
    if (code.size() > 1 && code[0] != '>' && code.substr(1) == name) return dtype;
  }
  throw Error(fmt::format("it holds '{:.20}', not little-endian numbers", code));
}

void parse(StoredTensor& tensor) {
  const std::span<const std::byte> bytes = tensor.file.bytes();
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (!text.starts_with(kMagic) || text.size() < 12) throw Error("it is not a .npy file");
  const bool is_first_version = text[kMagic.size()] == 1;
  ByteReader in(bytes.subspan(kMagic.size() + 2));
  const size_t length = is_first_version ? in.fixed<uint16_t>() : in.fixed<uint32_t>();
  const size_t start = kMagic.size() + (is_first_version ? 4 : 6);
  if (length > text.size() - start) throw Error("it is cut off");
  const std::string_view header = text.substr(start, length);

  tensor.view.dtype = dtype_of(after(header, "descr"));
  const std::string_view sizes = after(header, "shape");
  const std::optional<Dims> shape = shape_in(sizes.substr(0, sizes.find(')')));
  if (!shape) throw Error("its shape is not valid, or past the limits");
  Layout& layout = tensor.view.layout = Layout::row_major(*shape);
  if (after(header, "fortran_order").starts_with("True")) {
    Dims reversed = layout.shape;
    std::ranges::reverse(reversed);
    layout.strides = row_major_strides(reversed);
    std::ranges::reverse(layout.strides);
  }
  point_at(tensor.view, bytes.subspan(start + length));
}

}  // namespace

void point_at(TensorView& view, std::span<const std::byte> elements) {
  const size_t size = info(view.dtype).bytes;
  const auto needed = static_cast<size_t>(extent(view.layout));
  if (needed > elements.size() / size) throw Error("it is cut off");
  view.data = elements.data();
}

StoredTensor read_npy(const std::filesystem::path& path) {
  StoredTensor tensor{map_input(path), {}, {}};
  naming_file(path, [&] { parse(tensor); });
  return tensor;
}

}  // namespace numprobe
