#include "msprobe/commands/short_names.h"

#include <array>

namespace numprobe::msprobe {

std::string_view short_name(std::string_view name) {
  // The first landmark that the name has wins, at its last place.
  constexpr std::array<std::array<std::string_view, 2>, 5> kLandmarks{
      {{"layer.", "layers."},
       {"embedding.", "embeddings."},
       {"final", "final"},
       {"output", "output"},
       {"norm", "norm"}}};
  for (const auto& [one, many] : kLandmarks) {
    for (size_t start = name.size(); start-- > 0;) {
      const std::string_view rest = name.substr(start);
      if ((start == 0 || name[start - 1] == '.') &&
          (rest.starts_with(one) || rest.starts_with(many)))
        return rest;
    }
  }
  return name;
}

}  // namespace numprobe::msprobe
