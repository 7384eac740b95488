#include "dialects/aten.h"

namespace numprobe {

Operator aten_operator(std::string_view name) {
  constexpr std::string_view kListPrefix = "_foreach_";
  const bool is_listwise = name.starts_with(kListPrefix) || name.starts_with("_amp_foreach_") ||
                           name.starts_with("_fused_adam") || name.starts_with("_fused_sgd");
  if (name.starts_with(kListPrefix)) name.remove_prefix(kListPrefix.size());
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  return {name, "aten", is_listwise ? uint32_t{kListwise} : 0};
}

Dialect aten_dialect() {
  return {[](std::string_view name) -> std::optional<Operator> {
    Operator known = aten_operator(name.substr(name.find('.') + 1));
    if (name.starts_with("higher_order.")) known.traits |= kCompiled;
    return known;
  }};
}

}  // namespace numprobe
