// Which work the user's patterns for `tolerate` and `substitute` cover.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/data_flow.h"
#include "match/pairing.h"

namespace numprobe {

// By call: whether it matches a pattern, lies inside a call that does, or differentiates one. The
// parameters of a matching module count too.
std::vector<bool> calls_within(const Step& step, const std::vector<std::string>& patterns);

// The call that made a value or what it is a view of, or that names it as a parameter or buffer; 0
// for an input.
CallId maker_of(const Graph& step, const DataFlow& flow, ValueId value);

// The target's calls that match, or lie in a module whose class only its golden partner names.
std::vector<bool> calls_within_either(Sides sides, const Pairing& pairing,
                                      const std::string& pattern);

}  // namespace numprobe
