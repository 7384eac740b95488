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
  std::vector<std::pair<const Outcome*, double>> errors;  // Relative, of all that were measured.
  int64_t by_norm = 0;          // Gradients of fused or transposed weights.
  bool numbers_differ = false;  // In any bit.
};

// `excused` says by target value whether the error of a substituted module reaches it. Such an
// outcome needs no account if it was replaced, or is that module's own state.
Audit audit_outcomes(const StepDiff& diff, const Assessment& assessment,
                     const std::vector<bool>& excused = {});

}  // namespace numprobe
