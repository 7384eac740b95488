#pragma once

#include <unordered_map>
#include <vector>

#include "judge/step_diff.h"
#include "result/finding.h"

namespace numprobe {

// A difference that its inputs do not explain. It becomes a finding unless blame.cpp dismisses it.
struct Suspect {
  Cause cause = Cause::kNumerics;
  CallId call = 0;         // The target call to blame; 0 if only the golden run has one.
  CallId golden_call = 0;  // The golden call, where the target has none.
  const Link* link = nullptr;
  double error_in = 0;  // Relative.
  double limit = 0;     // The largest distance that rounding explains.
  std::vector<SlotPair> scalars;
  std::vector<CallId> target_work;  // Operators without a partner that lead to the link.
  std::vector<CallId> golden_work;
  // Another difference may cancel it, so it counts only if it reaches a result.
  bool must_persist = false;
  bool has_wrong_norm = false;  // Found by the norm test, and within `limit`.
  bool is_confirmed = false;    // The audit has traced an outcome that is far off to it.
  int64_t others = 0;           // Further parameters with the same difference.

  [[nodiscard]] bool is_of_work() const {
    return cause == Cause::kExtraWork || cause == Cause::kMissingWork || cause == Cause::kOtherWork;
  }
};

// What holding each link of one step to its limit has found.
struct Assessment {
  std::vector<Suspect> suspects;
  // For each link, the relative error going in and the limit that it was held to.
  struct Judged {
    double error_in = 0;
    double limit = 0;
    double first_order = limit;  // As in Allowance.
    double typical = 0;
  };
  std::vector<Judged> judged;
  // The relative distance of all weights, if they came to differ in steps that were not compared.
  double unexplained_drift = 0;
  bool trains_other_parameters = false;
  // Results that are within the error that the user tolerates, each with its layer's call.
  std::unordered_map<const Link*, CallId> tolerated_results;

  void note(const StepDiff& diff, const Link& link, Judged how) {
    judged[diff.index_of(link)] = how;
  }
  [[nodiscard]] const Judged& of(const StepDiff& diff, const Link& link) const {
    return judged[diff.index_of(link)];
  }
};

// Each paired operator against its inputs.
void judge_operators(const StepDiff& diff, Assessment& assessment);

// Each copy or cast that only the target does, against its own input.
void judge_casts(const StepDiff& diff, Assessment& assessment);

// Inputs, and the results of work that could not be paired or was not seen.
void judge_arrivals(const StepDiff& diff, Assessment& assessment);

// The epsilons of modules whose operators a compiled graph hides. It comes after judge_arrivals,
// whose suspects for such a module it precedes.
void judge_epsilons(const StepDiff& diff, Assessment& assessment);

// Parameters and buffers at the start of the step. The audit bounds what earlier steps left in
// buffers.
void judge_state(const StepDiff& diff, Assessment& assessment);

// Optimizer updates, with the optimizer's state.
void judge_updates(const StepDiff& diff, Assessment& assessment);

// Parameters, gradients and updates that only one run has.
void judge_one_sided(const StepDiff& diff, Assessment& assessment);

// Layers of which the user tolerates an error. It comes last, and takes the place of the other
// suspects in their forward pass.
void judge_tolerated(const StepDiff& diff, Assessment& assessment);

// The sketch of what an update adds to its parameter: that of the weight after less that before.
std::optional<Sketch> change_of(const Step& step, const Call& update);

// A suspect for a link that arrives further off than `limit`, placed by what leads to it.
Suspect suspect_arrival(const StepDiff& diff, const Link& link, double error_in, double limit);

// Walks back from the values `from` to the last ones that were measured, and moves the blame to
// what it passes: unpaired operators, unseen work, or an input. Returns whether there was any.
bool blame_what_precedes(const StepDiff& diff, const std::vector<SlotPair>& from, Suspect& suspect);

}  // namespace numprobe
