#pragma once

#include "graph/graph.h"

namespace numprobe {

// Whether a softmax or an attention kernel has a row in which every position is masked, as a
// padding token's is. Such a row has no right result: kernels give it zeros or equal weights.
bool has_masked_rows(const Graph& step, CallId id);

}  // namespace numprobe
