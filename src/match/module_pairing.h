#pragma once

#include <vector>

#include "match/pairing.h"

namespace numprobe {

// Pairs the forward module calls, from the outside in. A module that only one run has dissolves:
// its calls count as those of the module around it.
void pair_modules(Sides sides, Pairing& pairing, Batches batches);

}  // namespace numprobe
