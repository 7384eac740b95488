#include "result/comparison.h"

#include <fmt/format.h>

#include <cmath>
#include <sstream>

namespace numprobe {

Tolerated Tolerated::parse(std::string_view text) {
  const size_t equals = text.rfind('=');
  Tolerated tolerated;
  std::string unit;
  std::istringstream(std::string(text.substr(0, equals))) >> tolerated.pattern;
  std::istringstream number{std::string(text.substr(equals + 1))};
  number >> tolerated.error >> unit;
  if (unit == "%") tolerated.error /= 100;
  if (equals == std::string_view::npos || tolerated.pattern.empty() ||
      !(unit.empty() || unit == "%") || !(tolerated.error > 0 && tolerated.error < 1)) {
    throw Error(
        fmt::format("tolerate takes PATTERN=ERROR with a relative error between 0 and 1, such as "
                    "'*.mlp=0.02' or '*.mlp=2%', not '{}'.",
                    text));
  }
  return tolerated;
}

}  // namespace numprobe
