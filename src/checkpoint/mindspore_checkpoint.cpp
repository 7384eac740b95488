// Protocol Buffers: a list of entries with a name (field 1) and a tensor (2), which has dimensions
// (1), a type's name (2) and elements (3). A large tensor's elements go on in further entries.
#include <fmt/format.h>

#include <map>

#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "trace/bytes.h"

namespace numprobe {
namespace {

struct ProtoFields {
  std::map<uint64_t, std::string_view> texts;
  Dims numbers;
};

ProtoFields fields_of(std::string_view message) {
  ProtoFields fields;
  for (ByteReader in(std::as_bytes(std::span(message))); !in.is_at_end();) {
    const uint64_t tag = in.natural();
    if (tag % 8 == 2 && tag / 8 < 16) {
      fields.texts[tag / 8] = in.string();
    } else if (tag == 8 && fields.numbers.size() < kMaxDims) {
      fields.numbers.push_back(static_cast<int64_t>(in.natural()));
    } else {
      throw Error("a field is not known");
    }
  }
  return fields;
}

// Adds the elements from `first` on as boxes: at most two for each axis.
void add_stretch(NamedTensor& tensor, DType dtype, int64_t first, std::string_view bytes) {
  const Dims strides = row_major_strides(tensor.shape);
  const auto size = static_cast<int64_t>(info(dtype).bytes);
  for (int64_t left = std::ssize(bytes) / size; left > 0;) {
    size_t axis = 0;
    while (first % strides[axis] != 0 || strides[axis] > left) ++axis;
    TensorPart part{{std::to_address(bytes.begin()), dtype, {tensor.shape, strides}},
                    Dims(strides.size())};
    for (size_t outer = 0; outer <= axis; ++outer) {
      part.offset[outer] = first / strides[outer] % tensor.shape[outer];
      part.view.layout.shape[outer] = 1;
    }
    const int64_t rows = std::min(left / strides[axis], tensor.shape[axis] - part.offset[axis]);
    part.view.layout.shape[axis] = rows;
    tensor.parts.push_back(std::move(part));
    first += rows * strides[axis];
    left -= rows * strides[axis];
    bytes.remove_prefix(static_cast<size_t>(rows * strides[axis] * size));
  }
}

void add_entries(ByteReader in, Checkpoint& checkpoint) {
  constexpr uint64_t kEntryTag = 10;
  int64_t missing = 0;  // Elements of the last tensor that are still to come.
  while (!in.is_at_end()) {
    if (in.natural() != kEntryTag) throw Error("a field is not known");
    ProtoFields entry = fields_of(in.string());
    ProtoFields tensor = fields_of(entry.texts[2]);
    const std::string name(entry.texts[1]);
    const std::string_view bytes = tensor.texts[3];
    const DType dtype = dtype_named(lowercase(tensor.texts[2])).value_or(DType::kOpaque);
    if (dtype == DType::kOpaque) {
      if (tensor.texts[2] != "str")
        checkpoint.unread.push_back(
            fmt::format("{} has the type '{:.20}'.", name, tensor.texts[2]));
      continue;
    }
    // A scalar is written with no dimensions, or with a 0.
    const Dims shape = tensor.numbers == Dims{0} && !bytes.empty() ? Dims{} : tensor.numbers;
    const auto count = static_cast<int64_t>(bytes.size() / info(dtype).bytes);
    if (!within_limits(shape)) throw Error("a shape is past the limits");
    if (missing == 0 && count == element_count(shape)) {
      checkpoint.tensors.push_back(NamedTensor::whole(
          name, {std::to_address(bytes.begin()), dtype, Layout::row_major(shape)}));
      continue;
    }
    if (missing == 0) {
      checkpoint.tensors.push_back({name, shape, {}});
      missing = element_count(shape);
    }
    NamedTensor& whole = checkpoint.tensors.back();
    if (whole.name != name || count == 0 || count > missing || whole.shape != shape ||
        (!whole.parts.empty() && whole.dtype() != dtype))
      throw Error("a tensor's elements do not fit its shape");
    add_stretch(whole, dtype, element_count(shape) - missing, bytes);
    missing -= count;
  }
  if (missing > 0) throw Error("its last tensor ends early");
}

}  // namespace

void add_mindspore_tensors(std::span<const std::byte> bytes, Checkpoint& checkpoint) {
  constexpr size_t kChecksumBytes = 17;
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (text.size() >= kChecksumBytes &&
      text.substr(text.size() - kChecksumBytes).starts_with("crc_num"))
    bytes = bytes.first(bytes.size() - kChecksumBytes);
  try {
    add_entries(ByteReader(bytes), checkpoint);
  } catch (const Error& cause) {
    throw Error(fmt::format("it is cut off, encrypted, or no checkpoint of MindSpore's ({})",
                            cause.what()));
  }
}

}  // namespace numprobe
