// What the operators between two module boundaries do to the errors of tokens.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace numprobe {

// For each call: 0 if its result for a token follows from that token's row alone. Else it may mix
// tokens, and this is how many times the usual margin it needs.
std::vector<float> mixing_gains(const Graph& step);

// For each call: the first call after those inside it.
std::vector<CallId> ends_of_calls(const Step& step);

}  // namespace numprobe
