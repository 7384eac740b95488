// What a worker does with the results of one case.
#pragma once

#include "check/case_result.h"

namespace numprobe {

struct TrialRuns {
  Results first;  // Empty if the device cannot run the case.
  Results second;
  Results reference;
  std::vector<Results> nudged;
};

// Judges the device's results, and those that the run recorded if it kept them with their inputs.
CaseResult judge_trial(const ReplayCase& replayed, const TrialRuns& runs, bool with_figures,
                       Workers& workers);

}  // namespace numprobe
