#pragma once

#include "match/pairing.h"

namespace numprobe {

bool is_batch_norm(const Graph& step, const Call& call);

// Where one run has folded a batch norm into the weights of the convolution or product before it,
// those weights and that result differ by right. This unpairs them, so that the folded call is held
// against the two together where the runs meet again.
void unpair_folded(Sides sides, Pairing& pairing);

}  // namespace numprobe
