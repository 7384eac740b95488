// The audit of one step: a run passes only if every outcome of both runs is accounted for.
// Whether a call can be blamed has no bearing on that.
#pragma once

#include "judge/assessment.h"
#include "judge/run_comparison.h"

namespace numprobe {

struct Audit {
  std::optional<AuditedOutcome> unaccounted;  // The first.
  std::optional<AuditedOutcome> largest;      // Of those that are accounted for.
  // Where outcomes begin to be far off though what leads there agrees. Each makes the run diverge.
  std::vector<Suspect> suspects;
  std::vector<bool> unexplained;  // By target value: whether its error is not accounted for.
  int64_t by_norm = 0;            // Gradients of fused or transposed weights.
  bool numbers_differ = false;    // In any bit.
};

Audit audit_outcomes(const StepDiff& diff, const Assessment& assessment);

}  // namespace numprobe
