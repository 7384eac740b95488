// What torch.distributed.checkpoint writes: a pickled ".metadata" that lists each tensor's chunks,
// and .distcp files in which those lie one after another, each as torch.save would write it.
#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "base/file.h"
#include "checkpoint/checkpoint.h"
#include "import/torch_file.h"

namespace numprobe {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxMetadataBytes = size_t{1} << 30;
constexpr size_t kMaxChunkPickleBytes = size_t{1} << 20;

const Pickled* attribute_of(const Pickled& object, std::string_view name) {
  if (object.state == nullptr) return nullptr;
  const std::vector<const Pickled*>& entries = object.state->entries;
  for (size_t i = 0; i + 1 < entries.size(); i += 2) {
    if (entries[i]->text == name) return entries[i + 1];
  }
  return nullptr;
}

const Pickled& required_attribute(const Pickled& object, std::string_view name) {
  const Pickled* attribute = attribute_of(object, name);
  if (attribute == nullptr) throw Error(fmt::format("it lacks '{}'", name));
  return *attribute;
}

// A torch.Size is a call with one tuple.
Dims dims_of_size(const Pickled& size) {
  if (size.kind != Pickled::Kind::kCall || size.items[1]->items.size() != 1)
    throw Error("a size in it is damaged");
  Dims dims;
  for (const Pickled* number : size.items[1]->items[0]->items) dims.push_back(number->integer);
  if (dims.size() > kMaxDims) throw Error("a size in it has too many axes");
  return dims;
}

class ChunkReader {
 public:
  ChunkReader(fs::path folder, Checkpoint& checkpoint)
      : folder_(std::move(folder)), checkpoint_(checkpoint) {}

  TensorView read(const Pickled& place) {
    const Pickled* transforms = attribute_of(place, "transform_descriptors");
    if (transforms != nullptr && !transforms->items.empty()) throw Error("it is compressed");
    const std::string name = fs::path(required_attribute(place, "relative_path").text).filename();
    if (!files_.contains(name)) {
      const auto file = std::make_shared<Mapping>(map_input(folder_ / name));
      checkpoint_.owners.push_back(file);
      files_[name] = file->bytes();
    }
    const std::span<const std::byte> bytes = files_[name];
    const auto offset = static_cast<size_t>(required_attribute(place, "offset").integer);
    const auto length = static_cast<size_t>(required_attribute(place, "length").integer);
    if (offset > bytes.size() || length > bytes.size() - offset) throw Error(name + " is cut off");
    const auto chunk =
        std::make_shared<TorchFile>(bytes.subspan(offset, length), kMaxChunkPickleBytes);
    TensorView view = chunk->view_of(chunk->top());
    if (chunk->has_unpacked()) checkpoint_.owners.push_back(chunk);
    return view;
  }

 private:
  fs::path folder_;
  Checkpoint& checkpoint_;
  std::map<std::string, std::span<const std::byte>> files_;
};

// Each chunk's index, and where it is stored.
using ChunkPlaces = std::vector<std::pair<const Pickled*, const Pickled*>>;

NamedTensor join_chunks(const std::string& name, const Pickled& size, const ChunkPlaces& places,
                        ChunkReader& chunks) {
  NamedTensor tensor{name, dims_of_size(size), {}};
  if (!within_limits(tensor.shape)) throw Error("its shape is not valid, or past the limits");
  int64_t missing = element_count(tensor.shape);
  for (const auto& [index, place] : places) {
    TensorPart part{chunks.read(*place), dims_of_size(required_attribute(*index, "offset"))};
    const int64_t count = element_count(part.view.layout.shape);
    if (count == 0 && element_count(tensor.shape) > 0) continue;
    if (!fits({tensor.shape, part.offset}, part.view.layout.shape) || count > missing ||
        (!tensor.parts.empty() && part.view.dtype != tensor.dtype()))
      throw Error("its chunks do not fit together");
    missing -= count;
    tensor.parts.push_back(std::move(part));
  }
  if (missing > 0 || tensor.parts.empty()) throw Error("a chunk of it is missing");
  return tensor;
}

// The length of "model." or "app.model." in front of a name; 0 if there is none.
size_t model_prefix(std::string_view name) {
  const size_t start = name.starts_with("app.") ? std::string_view("app.").size() : 0;
  const size_t dot = name.find('.', start);
  return dot != std::string_view::npos && names_model(name.substr(start, dot - start)) ? dot + 1
                                                                                       : 0;
}

bool is_of_optimizer(std::string_view name) {
  return name.starts_with("optim") || name.starts_with("app.optim");
}

void add_listed_tensors(const Pickled& metadata, const fs::path& folder, Checkpoint& checkpoint) {
  std::map<std::string_view, ChunkPlaces> places;
  const std::vector<const Pickled*>& stored = required_attribute(metadata, "storage_data").entries;
  for (size_t i = 0; i + 1 < stored.size(); i += 2)
    places[required_attribute(*stored[i], "fqn").text].emplace_back(stored[i], stored[i + 1]);
  ChunkReader chunks(folder, checkpoint);
  const auto& listed = required_attribute(metadata, "state_dict_metadata").entries;
  bool has_left_out = false;
  for (size_t i = 0; i + 1 < listed.size(); i += 2) {
    const std::string& name = listed[i]->text;
    const Pickled* size = attribute_of(*listed[i + 1], "size");
    if (size == nullptr || name.find("_extra_state") != std::string::npos) continue;
    has_left_out = has_left_out || is_of_optimizer(name);
    if (is_of_optimizer(name)) continue;
    try {
      checkpoint.tensors.push_back(join_chunks(name, *size, places[name], chunks));
    } catch (const Error& cause) {
      checkpoint.unread.push_back(fmt::format("{}: {}.", name, cause.what()));
    }
  }
  // A flat state dict of transformers has "model.norm.weight" beside "lm_head.weight".
  const bool is_nested = std::ranges::any_of(checkpoint.tensors, [&](const NamedTensor& tensor) {
    const std::vector<const Pickled*> none;
    const Pickled* paths = attribute_of(metadata, "planner_data");
    const std::vector<const Pickled*>& entries = paths != nullptr ? paths->entries : none;
    if (model_prefix(tensor.name) == 0) return false;
    const auto key = std::ranges::find(entries, tensor.name, &Pickled::text);
    return entries.end() - key > 1 && key[1]->items.size() > 1;
  });
  if (is_nested) {
    has_left_out |= std::erase_if(checkpoint.tensors, [](const NamedTensor& tensor) {
                      return model_prefix(tensor.name) == 0;
                    }) > 0;
    for (NamedTensor& tensor : checkpoint.tensors) tensor.name.erase(0, model_prefix(tensor.name));
  }
  if (has_left_out)
    checkpoint.notes.emplace_back("only the model was read, and not what is saved beside it");
}

}  // namespace

fs::path distributed_metadata(const fs::path& path) {
  if (path.filename() == ".metadata") return path;
  fs::path file =
      (path.extension() == ".distcp" && !fs::is_directory(path) ? path.parent_path()
                                                                : latest_iteration(path)) /
      ".metadata";
  return fs::is_regular_file(file) ? file : fs::path();
}

void add_distributed_tensors(const fs::path& metadata, Checkpoint& checkpoint) {
  const Mapping file = map_input(metadata);
  naming_file(metadata, [&] {
    std::span<const std::byte> bytes = file.bytes();
    std::deque<Pickled> objects;
    add_listed_tensors(read_pickle(bytes, objects, kMaxMetadataBytes), metadata.parent_path(),
                       checkpoint);
  });
}

}  // namespace numprobe
