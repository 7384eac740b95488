// A file for each tensor-, pipeline- and expert-parallel rank: mp_rank_TT[_PPP][_EEE].
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>

#include "base/error.h"
#include "base/number_set.h"
#include "checkpoint/checkpoint.h"

namespace numprobe {
namespace {

namespace fs = std::filesystem;

using RankFolders = std::map<std::array<int64_t, 3>, fs::path>;  // By stage, expert group, shard.

RankFolders rank_folders(const fs::path& iteration) {
  RankFolders folders;
  if (!fs::is_directory(iteration)) return folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(iteration)) {
    std::string name = entry.path().filename().string();
    if (!entry.is_directory() || !name.starts_with("mp_rank_")) continue;
    Dims numbers = shape_in(name.substr(name.find_first_not_of("mp_rank"), 2)).value_or(Dims{});
    for (size_t at = std::string_view("mp_rank_00_").size(); at < name.size(); at += 4)
      numbers.push_back(number_after("", name.substr(at, 3)).value_or(0));
    numbers.resize(3, 0);
    folders[{numbers[1], numbers[2], numbers[0]}] = entry.path();
  }
  return folders;
}

// The names of Megatron Core, for those of the legacy models.
std::string core_name(std::string name) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 11> kRenamed{
      {{"language_model.", ""},
       {"encoder.", "decoder."},
       {"final_norm.", "final_layernorm."},
       {".input_norm.", ".input_layernorm."},
       {".post_attention_norm.", ".pre_mlp_layernorm."},
       {".post_attention_layernorm.", ".pre_mlp_layernorm."},
       {".query_key_value.", ".linear_qkv."},
       {"attention.dense.", "attention.linear_proj."},
       {".dense_h_to_4h.", ".linear_fc1."},
       {".dense_4h_to_h.", ".linear_fc2."},
       {"word_embeddings_for_head.", "output_layer."}}};
  if (name.find("language_model.") == std::string::npos &&
      name.find("_for_head.") == std::string::npos)
    return name;
  for (const auto& [old, core] : kRenamed) {
    if (const size_t at = name.find(old); at != std::string::npos)
      name.replace(at, old.size(), core);
  }
  return name;
}

// Adds `offset` to the number after `word`, and returns the number after that.
int64_t renumber(std::string& name, std::string_view word, int64_t offset) {
  const size_t at = name.find(word);
  if (at == std::string::npos) return 0;
  const size_t start = at + word.size();
  const size_t length = std::min(name.find('.', start), name.size()) - start;
  const std::optional<int64_t> number = number_after("", name.substr(start, length));
  if (!number || *number > INT32_MAX) return 0;
  name.replace(start, length, std::to_string(*number + offset));
  return *number + offset + 1;
}

std::optional<size_t> split_axis(const NamedTensor& tensor) {
  const auto has = [&](std::string_view part) {
    return tensor.name.find(part) != std::string::npos;
  };
  if (has("norm") || tensor.shape.empty()) return std::nullopt;
  if (has("linear_proj.") || has("linear_fc2."))
    return tensor.shape.size() == 2 ? std::optional<size_t>(1) : std::nullopt;
  const bool is_column = has("linear_qkv.") || has("linear_fc1.") || has("word_embeddings.") ||
                         has("output_layer.") || has("linear_q.") || has("linear_kv.") ||
                         has("_up_proj.") || has("linear_q_proj.");
  return is_column ? std::optional<size_t>(0) : std::nullopt;
}

using Shards = std::map<std::string, std::map<int64_t, NamedTensor>>;

// Each shard of a gated layer holds its part of the gate, and then its part of the rest.
bool is_gated(const std::string& name, const Shards& all) {
  const size_t at = name.find("linear_fc1.");
  if (at == std::string::npos) return false;
  const auto down = all.find(name.substr(0, at) + "linear_fc2.weight");
  return down != all.end() && down->second.begin()->second.shape.size() == 2 &&
         all.at(name).begin()->second.shape[0] == 2 * down->second.begin()->second.shape[1];
}

NamedTensor join_shards(const std::string& name, const Shards& all) {
  const std::map<int64_t, NamedTensor>& shards = all.at(name);
  const NamedTensor& first = shards.begin()->second;
  const std::optional<size_t> axis = split_axis(first);
  if (!axis || shards.size() == 1) return first;
  const int64_t halves = is_gated(name, all) ? 2 : 1;
  NamedTensor whole{name, first.shape, {}};
  whole.shape[*axis] *= std::ssize(shards);
  int64_t position = 0;
  for (int64_t half = 0; half < halves; ++half) {
    for (const auto& [rank, shard] : shards) {
      if (shard.shape != first.shape || shard.dtype() != first.dtype())
        throw Error(fmt::format("The shards of {} differ in shape or dtype.", name));
      TensorPart part = shard.parts.front();
      Layout& layout = part.view.layout;
      layout.shape[*axis] /= halves;
      part.view.data = static_cast<const std::byte*>(part.view.data) +
                       half * layout.shape[*axis] * layout.strides[*axis] *
                           static_cast<int64_t>(info(shard.dtype()).bytes);
      part.offset[*axis] = position;
      position += layout.shape[*axis];
      whole.parts.push_back(std::move(part));
    }
  }
  return whole;
}

void check_complete(const RankFolders& folders, const fs::path& iteration) {
  std::array<int64_t, 3> sizes{};
  for (const auto& [ranks, folder] : folders) {
    for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = std::max(sizes[i], ranks[i] + 1);
  }
  if (std::ssize(folders) != sizes[0] * sizes[1] * sizes[2])
    throw Error(fmt::format("{} lacks the folder of a rank.", iteration.string()));
}

}  // namespace

fs::path latest_iteration(const fs::path& path) {
  fs::path iteration = path;
  if (std::string word; std::ifstream(path / "latest_checkpointed_iteration.txt") >> word)
    iteration /= word == "release" ? word : fmt::format("iter_{:0>7}", word);
  return iteration;
}

fs::path megatron_iteration(const fs::path& path) {
  const fs::path iteration = latest_iteration(path);
  return rank_folders(iteration).empty() ? fs::path() : iteration;
}

Checkpoint open_megatron(const fs::path& iteration) {
  const RankFolders folders = rank_folders(iteration);
  check_complete(folders, iteration);
  Checkpoint checkpoint;
  // In the order of the layers and experts: by chunk, stage and group; then by shard.
  std::map<std::array<int64_t, 4>, std::vector<NamedTensor>> pieces;
  bool has_experts = false;
  for (const auto& [ranks, folder] : folders) {
    const fs::path file = folder / "model_optim_rng.pt";
    add_checkpoint_file(fs::exists(folder / "model_rng.pt") ? folder / "model_rng.pt" : file,
                        checkpoint);
    for (NamedTensor& tensor : std::exchange(checkpoint.tensors, {})) {
      const size_t dot = tensor.name.find('.');
      const std::optional<int64_t> chunk = number_after("model", tensor.name.substr(0, dot));
      tensor.name = core_name(tensor.name.substr(chunk ? dot + 1 : 0));
      // Without a pipeline the second number is the expert group, and each has the embedding.
      has_experts =
          has_experts || (ranks[0] > 0 && ranks[1] == 0 && tensor.name.starts_with("embedding."));
      pieces[{chunk.value_or(0), ranks[0], ranks[1], ranks[2]}].push_back(std::move(tensor));
    }
  }
  Shards shards;
  std::vector<std::string> order;
  int64_t layers = 0;
  int64_t layers_after = 0;
  int64_t experts = 0;
  int64_t experts_after = 0;
  for (auto& [ranks, tensors] : pieces) {
    const bool is_new_stage = ranks[2] == 0 && !has_experts;
    if (ranks[3] == 0 && is_new_stage) layers = layers_after;
    if (ranks[3] == 0) experts = is_new_stage ? experts_after = 0 : experts_after;
    for (NamedTensor& tensor : tensors) {
      layers_after = std::max(layers_after, renumber(tensor.name, "layers.", layers));
      experts_after = std::max(experts_after, renumber(tensor.name, "local_experts.", experts));
      if (!shards.contains(tensor.name)) order.push_back(tensor.name);
      shards[tensor.name].emplace(ranks[3], tensor);
    }
  }
  for (const std::string& name : order) checkpoint.tensors.push_back(join_shards(name, shards));
  return checkpoint;
}

}  // namespace numprobe
