// Whether the way in which a weight is packed explains a fault among tokens.
#pragma once

#include "match/packing.h"
#include "result/finding.h"

namespace numprobe {

// A packing that works is no fault, however odd. So this is asked only once rows are off, in the
// module that uses the weight. Nothing if no weight there stands out.
std::optional<Finding> blame_packing(const Finding& culprit, const std::vector<Packing>& packings,
                                     Sides sides);

}  // namespace numprobe
