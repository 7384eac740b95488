#include "msprobe/dump/api_signature.h"

#include <algorithm>
#include <array>
#include <utility>

#include "trace/call.h"

namespace numprobe {
namespace {

// Those whose arguments the error model or a finding tells apart by name.
// clang-format off
constexpr std::array<std::pair<std::string_view, std::string_view>, 15> kSignatures{{
    {"add sub rsub mul div matmul maximum minimum", "input other"},
    {"pow", "input exponent"},
    {"linear", "input weight bias"},
    {"embedding", "input weight padding_idx max_norm norm_type scale_grad_by_freq sparse"},
    {"conv1d conv2d conv3d", "input weight bias stride padding dilation groups"},
    {"layer_norm", "input normalized_shape weight bias eps"},
    {"rms_norm", "input normalized_shape weight eps"},
    {"group_norm", "input num_groups weight bias eps"},
    {"batch_norm", "input running_mean running_var weight bias training momentum eps"},
    {"softmax log_softmax sum mean", "input dim"},
    {"dropout", "input p training inplace"},
    {"leaky_relu", "input negative_slope inplace"},
    {"masked_fill", "input mask value"},
    {"cross_entropy", "input target"},
    {"scaled_dot_product_attention", "query key value attn_mask dropout_p is_causal"},
}};
// clang-format on

std::string_view word_at(std::string_view words, size_t position) {
  for (; position > 0 && !words.empty(); --position) {
    words.remove_prefix(std::min(words.find(' '), words.size() - 1) + 1);
  }
  return words.substr(0, words.find(' '));
}

bool has_word(std::string_view words, std::string_view word) {
  for (size_t at = words.find(word); at != std::string_view::npos; at = words.find(word, at + 1)) {
    const size_t end = at + word.size();
    if ((at == 0 || words[at - 1] == ' ') && (end == words.size() || words[end] == ' '))
      return true;
  }
  return false;
}

}  // namespace

std::string_view argument_name(std::string_view api, size_t position) {
  const auto* found =
      std::ranges::find_if(kSignatures, [&](const auto& row) { return has_word(row.first, api); });
  return found == kSignatures.end() ? "" : word_at(found->second, position);
}

uint16_t flags_of_api(std::string_view api) {
  if (api.starts_with("empty") || api.starts_with("new_empty")) return kAllocates;
  const bool is_random =
      api.starts_with("rand") || api.find("dropout") != std::string_view::npos ||
      has_word("bernoulli multinomial normal uniform exponential poisson gumbel_softmax", api);
  return is_random ? kRandom : 0;
}

bool overwrites_first_argument(std::string_view api) {
  return has_word(
      "copy fill zero uniform recv irecv all_gather all_gather_into_tensor _all_gather_base "
      "reduce_scatter reduce_scatter_tensor _reduce_scatter_base all_to_all all_to_all_single",
      api);
}

}  // namespace numprobe
