// The tensors among the dicts, lists and objects that torch.save pickled.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/error.h"
#include "base/number_set.h"
#include "checkpoint/checkpoint.h"
#include "import/torch_file.h"

namespace numprobe {
namespace {

constexpr size_t kMaxCheckpointPickleBytes = size_t{64} << 20;
constexpr int kMaxCheckpointDepth = 64;
constexpr size_t kLongestTensorName = 4096;

class TensorFinder {
 public:
  TensorFinder(TorchFile& file, Checkpoint& checkpoint) : file_(file), checkpoint_(checkpoint) {}

  void search(const Pickled& object, const std::string& name, int depth) {
    if (TorchFile::is_tensor(object)) return add(object, name);
    if (depth > kMaxCheckpointDepth) throw Error("its contents are nested over 64 deep");
    if (!seen_.insert(&object).second) return;
    const auto search_below = [&](const Pickled& child, const std::string& key) {
      // A whole module keeps its parts in these, and Transformer Engine its scales in the last.
      const bool is_container = key == "_modules" || key == "_parameters" || key == "_buffers";
      if (key.ends_with("_extra_state")) return;
      if (name.size() + key.size() > kLongestTensorName) throw Error("a name has over 4,096 bytes");
      search(child, is_container ? name : name.empty() ? key : name + '.' + key, depth + 1);
    };
    for (size_t i = 0; i + 1 < object.entries.size(); i += 2) {
      const Pickled& key = *object.entries[i];
      search_below(*object.entries[i + 1],
                   key.kind == Pickled::Kind::kInteger ? std::to_string(key.integer) : key.text);
    }
    for (size_t i = 0; object.kind == Pickled::Kind::kSequence && i < object.items.size(); ++i)
      search_below(*object.items[i], std::to_string(i));
    if (object.state != nullptr) search(*object.state, name, depth + 1);
  }

 private:
  void add(const Pickled& object, const std::string& name) {
    try {
      checkpoint_.tensors.push_back(
          NamedTensor::whole(name.empty() ? "tensor" : name, file_.view_of(object)));
    } catch (const Error& cause) {
      checkpoint_.unread.push_back(fmt::format("{}: {}.", name, cause.what()));
    }
  }

  TorchFile& file_;
  Checkpoint& checkpoint_;
  std::unordered_set<const Pickled*> seen_;
};

}  // namespace

bool names_model(std::string_view key) {
  constexpr std::array<std::string_view, 6> kKeys{"model",  "state_dict", "model_state_dict",
                                                  "module", "net",        "model_state"};
  return std::ranges::count(kKeys, key) > 0;
}

void add_torch_tensors(std::span<const std::byte> bytes, Checkpoint& checkpoint) {
  const auto file = std::make_shared<TorchFile>(bytes, kMaxCheckpointPickleBytes);
  checkpoint.owners.push_back(file);
  TensorFinder finder(*file, checkpoint);
  const std::vector<const Pickled*>& entries = file->top().entries;
  const size_t before = checkpoint.tensors.size();
  for (size_t i = 0; i + 1 < entries.size(); i += 2) {
    const std::string& key = entries[i]->text;
    // Megatron numbers the chunks of a virtual pipeline.
    if (names_model(key) || number_after("model", key))
      finder.search(*entries[i + 1], names_model(key) ? "" : key, 0);
  }
  if (checkpoint.tensors.size() == before) {
    finder.search(file->top(), "", 0);
  } else if (entries.size() > 2 && checkpoint.notes.empty()) {
    checkpoint.notes.emplace_back("only the model was read, and not what is saved beside it");
  }
}

}  // namespace numprobe
