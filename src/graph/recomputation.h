#pragma once

#include <vector>

#include "trace/step.h"

namespace numprobe {

// For each call, the forward call that it repeats under activation checkpointing; the call itself
// if it is not recomputed, and 0 if it is and its original cannot be told.
std::vector<CallId> originals_of(const Step& step);

}  // namespace numprobe
