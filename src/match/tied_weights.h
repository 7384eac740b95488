#pragma once

#include "match/pairing.h"

namespace numprobe {

// Two parameters of one run where the other run uses one. All ids are calls of the first.
struct UntiedWeight {
  bool in_target;
  CallId own;   // The parameter without a partner,
  CallId twin;  // and the one that the other run uses in its place.
};

std::vector<UntiedWeight> tied_on_one_side(Sides sides, const Pairing& pairing);

}  // namespace numprobe
