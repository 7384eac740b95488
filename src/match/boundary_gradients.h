#pragma once

#include <vector>

#include "match/arguments.h"
#include "match/pairing.h"

namespace numprobe {

struct BoundaryGradient {
  SlotPair slots;
  CallId call;  // The target's, which returns its gradient.
};

// One run shows the backward of a module only by the unnamed gradients that leave it. Each pairs
// with the nearest that the other run's backward of that module makes.
std::vector<BoundaryGradient> pair_boundary_gradients(Sides sides, const Pairing& pairing);

}  // namespace numprobe
