#pragma once

#include <cmath>

#include "trace/step.h"

namespace numprobe {

// The statistics of a value in its own shape: a broadcast view has more elements than its base.
struct Magnitude {
  double count = 0;
  double norm = 0;
  double peak = 0;
  double least = 0;  // The smallest magnitude if all elements have one sign, else 0.
  double mean = 0;
  bool is_known = false;

  static Magnitude of(const Step& step, ValueId value);
  [[nodiscard]] double rms() const { return count > 0 ? norm / std::sqrt(count) : 0; }
};

}  // namespace numprobe
