#include "msprobe/dump/atb_tensor.h"

#include <fmt/format.h>

#include <map>

#include "import/stored_tensor.h"

namespace numprobe::msprobe {
namespace {

// By the numbers of aclDataType.
DType atb_dtype(std::string_view number) {
  using enum DType;
  const std::map<std::string_view, DType> dtypes{
      {"0", kFloat32}, {"1", kFloat16}, {"2", kInt8},     {"3", kInt32}, {"4", kUInt8},
      {"6", kInt16},   {"9", kInt64},   {"11", kFloat64}, {"12", kBool}, {"27", kBFloat16}};
  if (!dtypes.contains(number)) throw Error(fmt::format("its dtype '{:.20}' is not known", number));
  return dtypes.at(number);
}

}  // namespace

TensorView atb_tensor(std::span<const std::byte> bytes) {
  std::string_view rest(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  std::map<std::string_view, std::string_view> fields;
  while (!fields.contains("$End")) {
    const size_t end = rest.find('\n');
    const std::string_view line = rest.substr(0, end);
    const size_t equals = line.find('=');
    if (end == std::string_view::npos || equals == std::string_view::npos)
      throw Error("it is no tensor file of ATB's");
    fields[line.substr(0, equals)] = line.substr(equals + 1);
    rest.remove_prefix(end + 1);
  }
  if (fields.contains("data")) throw Error("it only names the file that holds its elements");
  const std::optional<Dims> shape = shape_in(fields["dims"]);
  if (!shape) throw Error("its dims are no shape");
  TensorView view{nullptr, atb_dtype(fields["dtype"]), Layout::row_major(*shape)};
  point_at(view, bytes.last(rest.size()));
  return view;
}

}  // namespace numprobe::msprobe
