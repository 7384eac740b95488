#pragma once

#include "judge/blame.h"
#include "result/finding.h"

namespace numprobe {

// Says where a culprit is and why it is guilty, in the user's terms.
Finding explain(const StepDiff& diff, const Blame::Culprit& culprit);

}  // namespace numprobe
