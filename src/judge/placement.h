// The module, operator, line and parameter under which a culprit is reported.
#pragma once

#include "judge/location.h"

namespace numprobe {

// The call that the user has to change.
Location narrow(const StepDiff& diff, const Suspect& suspect);

// In the target's names.
Place place_of(const StepDiff& diff, const Suspect& suspect, const Location& location);

// For a node of a graph that was exported without its lines; else null.
const Frame* golden_line(const StepDiff& diff, const Suspect& suspect, const Place& place);

}  // namespace numprobe
