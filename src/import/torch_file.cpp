// The format is a zip archive with a pickle that describes the tensors, and their storages. Before
// PyTorch 1.6 it was five pickles and then the storages.
#include "import/torch_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "import/stored_tensor.h"
#include "trace/bytes.h"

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

DType dtype_of_class(std::string_view name) {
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
  // A broadcast of a few bytes could stand for more elements than can ever be read.
  constexpr int64_t kMostRepeated = int64_t{1} << 28;
  if (element_count(layout.shape) > std::max(kMostRepeated, extent(layout)))
    throw Error("it repeats its elements past 2^28");
  return layout;
}

// PyTorch keeps a lazy conjugation or negation as a flag in a last argument.
bool has_pending_sign(const Pickled& arguments) {
  return std::ranges::any_of(arguments.items.back()->entries, [](const Pickled* key) {
    return key->text == "conj" || key->text == "neg";
  });
}

DType dtype_of(const Pickled& storage, const Pickled& arguments) {
  // Newer dtypes have no storage class, and follow the hooks among the arguments.
  constexpr size_t kDtypePosition = 6;
  const std::string& name = item(storage, 1, Kind::kName).text;
  return dtype_of_class(
      name.ends_with(".UntypedStorage") ? item(arguments, kDtypePosition, Kind::kName).text : name);
}

}  // namespace

TorchFile::TorchFile(std::span<const std::byte> bytes, size_t most_pickle_bytes) {
  constexpr std::string_view kOldMagic = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9";
  if (std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size())
          .starts_with(kOldMagic)) {
    read_stream(bytes, most_pickle_bytes);
  } else {
    archive_.emplace(bytes);
    read_archive(most_pickle_bytes);
  }
}

void TorchFile::read_archive(size_t most_pickle_bytes) {
  const std::vector<std::string> names = archive_->names();
  const auto pickle =
      std::ranges::find_if(names, [](const auto& name) { return name.ends_with("/data.pkl"); });
  if (pickle == names.end()) throw Error("it was not written by torch.save");
  folder_ = pickle->substr(0, pickle->rfind('/') + 1);
  std::vector<std::byte> buffer;
  if (archive_->has(folder_ + "byteorder")) {
    const std::span<const std::byte> order = archive_->read(folder_ + "byteorder", buffer, 16);
    if (!order.empty() && order[0] == std::byte{'b'}) throw Error("it is big-endian");
  }
  std::span<const std::byte> bytes = archive_->read(*pickle, buffer, most_pickle_bytes);
  top_ = &read_pickle(bytes, objects_, most_pickle_bytes);
}

void TorchFile::read_stream(std::span<const std::byte> rest, size_t most_pickle_bytes) {
  // The magic number, the version, the machine, the object.
  for (int i = 0; i < 4; ++i) top_ = &read_pickle(rest, objects_, most_pickle_bytes);
  std::map<std::string, size_t> sizes;
  for (const Pickled& object : objects_) {
    if (object.kind != Kind::kPersistent || object.items[0]->items.size() < 5) continue;
    const Pickled& storage = *object.items[0];
    sizes[item(storage, 2, Kind::kText).text] =
        info(dtype_of_class(item(storage, 1, Kind::kName).text)).bytes;
  }
  for (const Pickled* key : read_pickle(rest, objects_, most_pickle_bytes).items) {
    const auto count = ByteReader(rest).fixed<uint64_t>();
    rest = rest.subspan(sizeof count);
    const size_t size = sizes[key->text];
    if (size == 0 || count > rest.size() / size) throw Error("it is cut off");
    storages_[key->text] = rest.first(count * size);
    rest = rest.subspan(count * size);
  }
}

bool TorchFile::is_tensor(const Pickled& object) {
  return object.kind == Kind::kCall && object.items[0]->text.starts_with("torch") &&
         object.items[0]->text.find("._rebuild_") != std::string::npos;
}

TensorView TorchFile::view_of(const Pickled& object) {
  const Pickled& arguments = tensor_arguments(object);
  // ("storage", class, key, device, size)
  const Pickled& storage = item(item(arguments, 0, Kind::kPersistent), 0, Kind::kSequence);
  if (has_pending_sign(arguments)) throw Error("it holds a lazily conjugated or negated view");
  TensorView view{nullptr, dtype_of(storage, arguments), layout_of(arguments)};
  const std::string& key = item(storage, 2, Kind::kText).text;
  if (archive_ && !storages_.contains(key))
    storages_[key] = archive_->read(folder_ + "data/" + key, unpacked_.emplace_back());
  const std::span<const std::byte> elements = storages_[key];
  const size_t size = info(view.dtype).bytes;
  const auto offset = static_cast<size_t>(item(arguments, 1, Kind::kInteger).integer);
  if (element_count(view.layout.shape) == 0) return view;
  if (offset > elements.size() / size) throw Error("it is cut off");
  point_at(view, elements.subspan(offset * size));
  return view;
}

StoredTensor read_pt(const std::filesystem::path& path) {
  constexpr size_t kMaxPickleBytes = size_t{1} << 20;
  StoredTensor tensor{map_input(path), {}, {}};
  naming_file(path, [&] {
    const auto file = std::make_shared<TorchFile>(tensor.file.bytes(), kMaxPickleBytes);
    tensor.view = file->view_of(file->top());
    if (file->has_unpacked()) tensor.owner = file;
  });
  return tensor;
}

StoredTensor read_tensor_file(const std::filesystem::path& path) {
  if (path.extension() == ".npy") return read_npy(path);
  if (path.extension() == ".pt" || path.extension() == ".pth") return read_pt(path);
  throw Error(fmt::format("{}: only .npy and .pt files are read", path.string()));
}

}  // namespace numprobe
