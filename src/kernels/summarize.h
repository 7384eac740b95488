#pragma once

#include "base/workers.h"
#include "tensor/layout.h"
#include "tensor/summary.h"

namespace numprobe {

// Reads each element once. The result is the same for any strides and number of workers, up to
// the rounding of mean, norm and sketch.
//
// With `shard`, elements are keyed by their index in the whole tensor, so that the shards'
// summaries merge() into the summary of the whole.
Summary summarize(const TensorView& tensor, Workers& workers, const Shard* shard = nullptr);

}  // namespace numprobe
