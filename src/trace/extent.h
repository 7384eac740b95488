#pragma once

#include "base/number_set.h"

namespace numprobe {

// How much of a run an analysis needs. A trace without an index is read from its start until it
// has given all of `steps`, and that of another rank only up to its first step.
struct Extent {
  NumberSet steps;
  NumberSet ranks;

  auto fields() { return std::tie(steps, ranks); }
};

}  // namespace numprobe
