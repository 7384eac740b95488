// Why an outcome is not accounted for and what would settle it, in the user's terms.
#pragma once

#include "judge/assessment.h"
#include "judge/run_comparison.h"

namespace numprobe {

// In a remedy, these stand for the paths of the two runs.
inline constexpr std::string_view kBothRuns = "GOLDEN TARGET";

AuditedOutcome audited(const Graph& step, const Outcome& outcome, std::optional<double> error);

// `origin` is the first error on the way to the outcome that is not accounted for.
AuditedOutcome doubt_of_error(const StepDiff& diff, const Assessment& assessment,
                              const Outcome& outcome, double error, const Link& origin,
                              bool follows_masked_rows);
AuditedOutcome doubt_of_packed(const StepDiff& diff, const Outcome& outcome, double error);
AuditedOutcome doubt_of_number(const StepDiff& diff, const Outcome& outcome, const Slot& golden,
                               double error);
AuditedOutcome doubt_of_unmeasured(const StepDiff& diff, const Outcome& outcome, bool is_target);

}  // namespace numprobe
