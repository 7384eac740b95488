#include <fmt/format.h>

#include <algorithm>
#include <array>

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
  const std::string_view code = text.substr(1, text.find_first_of("'\"", 1) - 1);
  if (code.size() > 1 && code[0] != '>') {
    const std::string_view name = code.substr(1);
    // MindSpore gives these codes to bfloat16, which NumPy lacks.
    if (name == "V2" || name == "T2" || name == "E2") return DType::kBFloat16;
    for (uint8_t number = 0; number <= static_cast<uint8_t>(DType::kLast); ++number) {
      const std::string_view known = npy_code(DType{number});
      if (!known.empty() && known.substr(1) == name) return DType{number};
    }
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

std::string_view npy_code(DType dtype) {
  constexpr std::array<std::string_view, static_cast<size_t>(DType::kLast) + 1> kCodes{
      "",    "<f8", "<f4", "<f2", "",    "",    "",    "", "",    "|i1", "<i2",
      "<i4", "<i8", "|u1", "<u2", "<u4", "<u8", "|b1", "", "<c8", "<c16"};
  return kCodes[static_cast<size_t>(dtype)];
}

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
