// Measures of tensors that lie in parts.
#pragma once

#include "base/workers.h"
#include "checkpoint/checkpoint.h"
#include "tensor/summary.h"

namespace numprobe {

Summary summary_of(const NamedTensor& tensor, Workers& workers);

// Of a matrix.
NamedTensor transposed(NamedTensor tensor);

// Exact. The two must have one shape, or lie in one part each and have as many elements.
double distance_between(const NamedTensor& golden, const NamedTensor& target, Workers& workers);

}  // namespace numprobe
