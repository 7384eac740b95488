#include "graph/synonyms.h"

#include <algorithm>

namespace numprobe {

Synonyms::Synonyms(std::string_view entries) {
  const auto take = [](std::string_view& text, char separator) {
    const std::string_view first = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(first.size() + 1, text.size()));
    return first;
  };
  while (!entries.empty()) {
    std::string_view others = take(entries, ' ');
    const std::string_view common = take(others, '=');
    while (!others.empty()) common_.emplace(take(others, ','), common);
  }
}

std::string_view common_argument(std::string_view name) {
  static const Synonyms kCommon(
      "weight=gamma,w,embedding_table bias=beta eps=epsilon running_mean=moving_mean "
      "running_var=moving_variance dim=axis padding=pad_mode stride=strides groups=group "
      "keepdim=keep_dims training=is_training state.exp_avg=state.moment1,state.moments1 "
      "state.exp_avg_sq=state.moment2,state.moments2");
  return kCommon(name);
}

std::string_view common_class(std::string_view name) {
  static const Synonyms kCommon("Linear=Dense Sequential=SequentialCell");
  return kCommon(name);
}

}  // namespace numprobe
