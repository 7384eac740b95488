// torch.save's format: a zip archive with a pickle that describes the tensor, and its storage.
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "import/pickle.h"
#include "import/stored_tensor.h"
#include "import/zip_archive.h"
#include "trace/error.h"

namespace numprobe {
namespace {

using Kind = Pickled::Kind;

// Wrappers such as Parameter, around each other.
constexpr int kMostWrappers = 4;

[[noreturn]] void refuse() { throw Error("it does not hold one plain tensor"); }

const Pickled& item(const Pickled& parent, size_t position, Kind kind) {
  if (position >= parent.items.size() || parent.items[position]->kind != kind) refuse();
  return *parent.items[position];
}

// The arguments from which PyTorch would rebuild the tensor: storage, offset, shape, strides, ...
const Pickled& tensor_arguments(const Pickled& top) {
  if (top.kind != Kind::kCall) refuse();
  const Pickled* callee = &item(top, 0, Kind::kName);
  const Pickled* arguments = &item(top, 1, Kind::kSequence);
  for (int wrappers = 0; wrappers <= kMostWrappers; ++wrappers) {
    const std::string& name = callee->text;
    if (name == "torch._utils._rebuild_tensor_v2" || name == "torch._utils._rebuild_tensor_v3" ||
        name == "torch_npu.utils.storage._rebuild_npu_tensor") {
      return *arguments;
    }
    if (name == "torch._tensor._rebuild_from_type_v2") {
      callee = &item(*arguments, 0, Kind::kName);
      arguments = &item(*arguments, 2, Kind::kSequence);
    } else if (name.starts_with("torch._utils._rebuild_parameter")) {
      const Pickled& inner = item(*arguments, 0, Kind::kCall);
      callee = &item(inner, 0, Kind::kName);
      arguments = &item(inner, 1, Kind::kSequence);
    } else {
      throw Error(fmt::format("its pickle calls {:.80}, but only plain tensors are read", name));
    }
  }
  refuse();
}

DType dtype_of(const Pickled& storage, const Pickled& arguments) {
  using enum DType;
  constexpr std::array<std::pair<std::string_view, DType>, 12> kStorages{{
      {"DoubleStorage", kFloat64},
      {"FloatStorage", kFloat32},
      {"HalfStorage", kFloat16},
      {"BFloat16Storage", kBFloat16},
      {"CharStorage", kInt8},
      {"ShortStorage", kInt16},
      {"IntStorage", kInt32},
      {"LongStorage", kInt64},
      {"ByteStorage", kUInt8},
      {"BoolStorage", kBool},
      {"ComplexFloatStorage", kComplex64},
      {"ComplexDoubleStorage", kComplex128},
  }};
  // Newer dtypes have no storage class, and follow the hooks among the arguments.
  constexpr size_t kDtypePosition = 6;
  std::string_view name = item(storage, 1, Kind::kName).text;
  if (name.ends_with(".UntypedStorage")) name = item(arguments, kDtypePosition, Kind::kName).text;
  name.remove_prefix(name.rfind('.') + 1);
  for (const auto& [storage_name, dtype] : kStorages) {
    if (name == storage_name) return dtype;
  }
  const DType dtype = dtype_named(name).value_or(kOpaque);
  if (dtype == kOpaque) throw Error(fmt::format("its elements are {:.40}, not numbers", name));
  return dtype;
}

Layout layout_of(const Pickled& arguments) {
  const Pickled& shape = item(arguments, 2, Kind::kSequence);
  const Pickled& strides = item(arguments, 3, Kind::kSequence);
  Layout layout;
  double reach = 0;
  for (size_t axis = 0; axis < shape.items.size(); ++axis) {
    layout.shape.push_back(item(shape, axis, Kind::kInteger).integer);
    layout.strides.push_back(item(strides, axis, Kind::kInteger).integer);
    if (layout.strides.back() < 0) refuse();
    reach += static_cast<double>(layout.shape.back()) * static_cast<double>(layout.strides.back());
  }
  if (!within_limits(layout.shape) || reach > static_cast<double>(kMaxElements * kMaxDims)) {
    throw Error("its shape is not valid, or past the limits");
  }
  return layout;
}

// PyTorch keeps a lazy conjugation or negation as a flag in a last argument.
bool has_pending_sign(const Pickled& arguments) {
  return std::ranges::any_of(arguments.items.back()->items, [](const Pickled* key) {
    return key->text == "conj" || key->text == "neg";
  });
}

void parse_archive(StoredTensor& tensor) {
  ZipArchive archive(tensor.file.bytes());
  const std::vector<std::string> names = archive.names();
  const auto pickle =
      std::ranges::find_if(names, [](const auto& name) { return name.ends_with("/data.pkl"); });
  if (pickle == names.end()) throw Error("it was not written by torch.save");
  const std::string folder = pickle->substr(0, pickle->rfind('/') + 1);
  std::vector<std::byte> buffer;
  if (archive.has(folder + "byteorder")) {
    const std::span<const std::byte> order = archive.read(folder + "byteorder", buffer);
    if (!order.empty() && order[0] == std::byte{'b'}) throw Error("it is big-endian");
  }

  std::deque<Pickled> objects;
  const Pickled& arguments = tensor_arguments(read_pickle(archive.read(*pickle, buffer), objects));
  // ("storage", class, key, device, size)
  const Pickled& storage = item(item(arguments, 0, Kind::kPersistent), 0, Kind::kSequence);
  if (has_pending_sign(arguments)) throw Error("it holds a lazily conjugated or negated view");
  tensor.view.dtype = dtype_of(storage, arguments);
  tensor.view.layout = layout_of(arguments);

  const std::span<const std::byte> elements =
      archive.read(folder + "data/" + item(storage, 2, Kind::kText).text, tensor.copy);
  const size_t size = info(tensor.view.dtype).bytes;
  const auto offset = static_cast<size_t>(item(arguments, 1, Kind::kInteger).integer);
  if (element_count(tensor.view.layout.shape) == 0) return;
  if (offset > elements.size() / size) throw Error("it is cut off");
  tensor.point_at(elements.subspan(offset * size));
}

}  // namespace

StoredTensor read_pt(const std::filesystem::path& path) {
  StoredTensor tensor{map_input(path), {}, {}};
  try {
    parse_archive(tensor);
  } catch (const Error& cause) {
    throw Error(fmt::format("{}: {}", path.string(), cause.what()));
  }
  return tensor;
}

StoredTensor read_tensor_file(const std::filesystem::path& path) {
  if (path.extension() == ".npy") return read_npy(path);
  if (path.extension() == ".pt" || path.extension() == ".pth") return read_pt(path);
  throw Error(fmt::format("{}: only .npy and .pt files are read", path.string()));
}

}  // namespace numprobe
