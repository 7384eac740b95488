// In a run that followed the golden one, the error that each module makes by itself.
#pragma once

#include <map>
#include <string>

#include "judge/blame.h"

namespace numprobe {

using OwnErrors = std::map<std::string, OwnError>;  // By module.

// A module's largest relative error in what it hands on: its results, the arguments for its
// children, and gradients. It has every module that was paired.
OwnErrors own_errors_of(const StepDiff& diff, const Audit& audit, const Blame& blame);

// Keeps the larger error of each module.
void add_own_error(OwnErrors& errors, const OwnError& error);

}  // namespace numprobe
