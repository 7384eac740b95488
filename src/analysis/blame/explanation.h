#pragma once

#include "analysis/blame/ruling.h"
#include "analysis/finding.h"

namespace numprobe {

// Says where a culprit is and why it is guilty, in the user's terms.
Finding explain(const Evidence& evidence, const Ruling::Culprit& culprit);

}  // namespace numprobe
