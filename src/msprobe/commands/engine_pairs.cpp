#include "msprobe/commands/engine_pairs.h"

#include <fmt/format.h>

#include <map>
#include <ranges>

#include "msprobe/commands/spelling.h"

namespace numprobe::msprobe {
namespace {

// What vLLM calls a module of transformers or Megatron.
std::string_view engine_word(std::string_view word) {
  static const std::map<std::string_view, std::string_view> kWords{
      {"q_proj", "qkv_proj"},
      {"k_proj", "qkv_proj"},
      {"v_proj", "qkv_proj"},
      {"gate_proj", "gate_up_proj"},
      {"up_proj", "gate_up_proj"},
      {"word_embeddings", "embed_tokens"},
      {"self_attention", "self_attn"},
      {"linear_qkv", "qkv_proj"},
      {"q_layernorm", "q_norm"},
      {"k_layernorm", "k_norm"},
      {"core_attention", "attn"},
      {"linear_proj", "o_proj"},
      {"router", "gate"},
      {"linear_fc1", "gate_up_proj"},
      {"linear_fc2", "down_proj"},
      {"pre_mlp_layernorm", "post_attention_layernorm"},
      {"final_layernorm", "norm"}};
  const auto found = kWords.find(word);
  return found == kWords.end() ? word : found->second;
}

// From "layers" on, or outside the layers the last word.
std::string role_of_module(std::string_view path) {
  std::string role;
  for (const auto part : std::views::split(path, '.')) {
    const std::string_view word(part.begin(), part.end());
    if (word == "_fsdp_wrapped_module" || word == "_checkpoint_wrapped_module") continue;
    if (!role.starts_with("layers.")) role.clear();
    role.append(engine_word(word)).push_back('.');
  }
  return role;
}

// Visits each tensor with a key that its partner has too.
template <typename Visit>
void visit_forward_tensors(const MsprobeDump& dump, const Visit& visit) {
  std::map<std::string_view, int> calls;
  bool is_in_backward = false;  // Forward calls there are recomputations.
  for (const DumpEntry& entry : dump.entries) {
    const EntryName& name = entry.name;
    const bool is_forward = name.direction == EntryName::Direction::kForward;
    is_in_backward =
        is_forward ? is_in_backward && role_of_module(name.path) != "embed_tokens." : true;
    // FSDP's wrapper has the same tensors as the module in it.
    if (is_in_backward || !name.is_module() || name.name == "FullyShardedDataParallel") continue;
    const std::string call = fmt::format("{}{}", role_of_module(name.path), calls[name.path]++);
    for (const DumpLeaf& leaf : entry.leaves) {
      if (leaf.kind == DumpLeaf::Kind::kTensor)
        visit(call + row_name(entry, leaf).substr(entry.full_name.size()), entry, leaf);
    }
  }
}

}  // namespace

std::vector<EnginePair> pair_with_engine(const DumpPair& dumps) {
  std::vector<EnginePair> pairs;
  std::map<std::string, size_t> places;
  visit_forward_tensors(dumps.target,
                        [&](const std::string& key, const DumpEntry& entry, const DumpLeaf& leaf) {
                          const auto [place, is_new] = places.try_emplace(key, pairs.size());
                          if (is_new) pairs.emplace_back();
                          pairs[place->second].trainer.emplace_back(&entry, &leaf);
                        });
  visit_forward_tensors(dumps.golden,
                        [&](const std::string& key, const DumpEntry& entry, const DumpLeaf& leaf) {
                          if (places.contains(key))
                            pairs[places[key]].engine.emplace_back(&entry, &leaf);
                        });
  return pairs;
}

}  // namespace numprobe::msprobe
