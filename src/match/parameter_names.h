#pragma once

#include <string>
#include <string_view>

#include "graph/synonyms.h"

namespace numprobe {

// A parameter's name without the wrappers of its model, and with the common word at its end.
inline std::string common_name(std::string_view name) {
  std::string common = '.' + std::string(name.substr(0, name.rfind('.') + 1));
  for (const std::string_view wrapper :
       {"._orig_mod.", "._fsdp_wrapped_module.", "._checkpoint_wrapped_module."}) {
    for (size_t at = 0; (at = common.find(wrapper)) != std::string::npos;)
      common.erase(at, wrapper.size() - 1);
  }
  while (common.starts_with(".module.")) common.erase(0, std::string_view(".module").size());
  return common.substr(1).append(common_argument(name.substr(name.rfind('.') + 1)));
}

}  // namespace numprobe
