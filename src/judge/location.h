// Narrows a culprit down to the call that its user has to change.
#pragma once

#include <string>

#include "judge/assessment.h"

namespace numprobe {

struct Location {
  CallId call = 0;
  bool in_golden = false;
  std::string remark;  // Sentences for the reason, each after a space.
  bool is_gradient_stop = false;
};

// The first work that only one run does, for a suspect that has such work.
Location first_own_work(const StepDiff& diff, const Suspect& suspect);

// The forward call past which one run has no gradient, for a suspect in backward. `call` is 0 if
// the gradient does not stop.
Location where_gradient_stops(const StepDiff& diff, const Suspect& suspect);

// The operator inside an optimizer's step that is to blame for a wrong update; 0 if none was seen.
CallId operator_behind_update(const StepDiff& diff, const Suspect& suspect);

}  // namespace numprobe
