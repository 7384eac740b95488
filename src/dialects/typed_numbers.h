#pragma once

#include <fmt/format.h>

#include <cstdlib>

namespace numprobe {

// The shortest decimal that gives this float32 is the number that the user wrote.
inline double as_typed_float(double number) {
  return std::strtod(fmt::format("{}", static_cast<float>(number)).c_str(), nullptr);
}

}  // namespace numprobe
