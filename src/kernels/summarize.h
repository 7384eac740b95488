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
//
// With a `cut`, each row is sketched as soon as it has been summed, while it is in the cache.
Summary summarize(const TensorView& tensor, Workers& workers, const Shard* shard = nullptr,
                  RowCut cut = {});

// The rows alone, for a tensor that has its summary.
std::shared_ptr<const RowSketches> sketch_rows(const TensorView& tensor, Workers& workers,
                                               RowCut cut);

}  // namespace numprobe
