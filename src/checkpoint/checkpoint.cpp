#include "checkpoint/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/file.h"
#include "base/json_option.h"
#include "base/text.h"

namespace numprobe {
namespace {

namespace fs = std::filesystem;

// In a folder, the first kind that is there is the checkpoint.
constexpr std::array<std::string_view, 8> kEndings{".safetensors.index.json",
                                                   ".safetensors",
                                                   ".bin.index.json",
                                                   ".bin",
                                                   ".ckpt",
                                                   ".pt",
                                                   ".pth",
                                                   ".distcp"};

bool has_ending(const fs::path& path, std::string_view ending) {
  return lowercase(path.filename().string()).ends_with(ending);
}

std::set<fs::path> files_of(const fs::path& path) {
  // What trainers keep beside the weights.
  constexpr std::array kOthers{"training_args", "optimizer", "scheduler", "rng_state", "scaler"};
  std::set<fs::path> files;
  for (const std::string_view ending : kEndings) {
    if (!fs::is_directory(path)) {
      if (has_ending(path, ending)) return {path};
      continue;
    }
    for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
      const std::string name = entry.path().filename().string();
      if (has_ending(name, ending) && !name.starts_with('.') &&
          std::ranges::none_of(kOthers, [&](const char* other) { return name.starts_with(other); }))
        files.insert(entry.path());
    }
    if (!files.empty()) break;
  }
  return files;
}

std::set<fs::path> shards_of(const fs::path& index) {
  std::set<fs::path> shards;
  read_json_file(index, "the index", [&](std::string_view key, const Option& value) {
    if (key != "weight_map") return;
    for (const auto& [name, shard] : value.members())
      shards.insert(index.parent_path() / fs::path(shard.text()).filename());
  });
  return shards;
}

}  // namespace

void add_checkpoint_file(const fs::path& path, Checkpoint& checkpoint) {
  const auto file = std::make_shared<Mapping>(map_input(path));
  checkpoint.owners.push_back(file);
  const std::string_view start = text_of(*file).substr(0, 40);
  naming_file(path, [&] {
    if (start.starts_with("version https://git-lfs"))
      throw Error("it is a Git LFS pointer, not the file");
    if (has_ending(path, ".distcp"))
      throw Error("the hidden file .metadata, which says what it holds, is not beside it");
    // Lightning calls its PyTorch files .ckpt too.
    const bool is_protobuf = has_ending(path, ".ckpt") && start.starts_with('\n');
    (has_ending(path, ".safetensors") ? add_safetensors
     : is_protobuf                    ? add_mindspore_tensors
                                      : add_torch_tensors)(file->bytes(), checkpoint);
  });
}

bool is_checkpoint(const fs::path& path) {
  return !megatron_iteration(path).empty() || !distributed_metadata(path).empty() ||
         !files_of(path).empty();
}

Checkpoint open_checkpoint(const fs::path& path) {
  if (const fs::path iteration = megatron_iteration(path); !iteration.empty())
    return open_megatron(iteration);
  Checkpoint checkpoint;
  const fs::path metadata = distributed_metadata(path);
  if (!metadata.empty()) add_distributed_tensors(metadata, checkpoint);
  for (const fs::path& file : metadata.empty() ? files_of(path) : std::set<fs::path>{}) {
    for (const fs::path& shard : has_ending(file, ".json") ? shards_of(file) : std::set{file})
      add_checkpoint_file(shard, checkpoint);
  }
  if (checkpoint.tensors.empty()) {
    throw Error(fmt::format("{} is no checkpoint, or holds no tensor that can be read.{}",
                            path.string(),
                            checkpoint.unread.empty() ? "" : " " + checkpoint.unread[0]));
  }
  std::set<std::string_view> names;
  for (const NamedTensor& tensor : checkpoint.tensors) {
    if (!names.insert(tensor.name).second)
      throw Error(fmt::format("{} holds {} twice. Name the one file to compare.", path.string(),
                              tensor.name));
  }
  return checkpoint;
}

}  // namespace numprobe
