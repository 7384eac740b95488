#pragma once

#include <vector>

#include "match/pairing.h"

namespace numprobe {

// The operators of one scope, in order, in both runs.
struct OperatorLists {
  std::vector<CallId> golden;
  std::vector<CallId> target;
};

// Pairs operators of the same name and shapes: first those whose results are nearest, then the
// rest by where their inputs come from. Each looks at only a few candidates around the place where
// its partner is expected, so an extra operator shifts nothing and the time is linear.
void pair_operators(Sides sides, const OperatorLists& lists, Pairing& pairing);

}  // namespace numprobe
