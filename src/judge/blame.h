#pragma once

#include <cstdint>
#include <vector>

#include "judge/assessment.h"
#include "judge/audit.h"

namespace numprobe {

// The suspects of one step that are at fault, in the order in which they ran.
struct Blame {
  struct Culprit {
    const Suspect* suspect;
    int64_t victims;             // Calls that its error reaches first.
    int64_t collectives_before;  // Orders the culprits of different ranks.
    ValueId moment;
  };

  std::vector<Culprit> culprits;
  // Those in modules whose results were replaced by the golden ones. They are not among the others.
  std::vector<Culprit> substituted;
  std::vector<bool> excused;  // By target value: whether their errors reach it. Empty if none does.
  // Operators that chose differently between candidates within rounding of each other.
  std::vector<CallId> ties;
  std::vector<bool> unexplained;  // As in Audit.
  std::vector<bool> downstream;   // By target value: whether a culprit's error reaches it.
};

// Dismisses the suspects whose error cancels before it reaches a result, those that a tie excuses,
// and those that only repeat or pass on an earlier culprit.
// What the audit confirms is never dismissed for the first two.
Blame resolve_blame(const StepDiff& diff, const Assessment& assessment, const Audit& audit);

// Whether the suspicion rests on no error model: an argument or a weight simply differs.
bool is_stated_difference(const Suspect& suspect);

// Where a parameter or buffer is first put to use; the state's own call if nowhere.
CallId first_use_of_state(const StepDiff& diff, CallId state);

}  // namespace numprobe
