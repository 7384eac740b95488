#include "judge/own_errors.h"

#include <algorithm>

#include "judge/explanation.h"
#include "judge/scopes.h"

namespace numprobe {

void add_own_error(OwnErrors& errors, const OwnError& error) {
  OwnError& known = errors.try_emplace(error.module, error).first->second;
  const double largest = std::max(known.error, error.error);
  // A fault in forward shows in backward too, so the phase stays that of the first culprit.
  if (!known.is_faulty && (error.is_faulty || error.error > known.error)) known = error;
  known.error = largest;
}

OwnErrors own_errors_of(const StepDiff& diff, const Audit& audit, const Blame& blame) {
  using enum Outcome::Kind;
  const Graph& step = diff.sides.target;
  OwnErrors errors;
  for (CallId id = 1; id < step.call_end(); ++id) {
    if (step.calls[id].kind == CallKind::kModule && diff.pairing.golden_of[id] != 0)
      add_own_error(errors, {std::string(step.calls[id].module), 0, Phase::kForward, step.number});
  }
  for (const Blame::Culprit& culprit : blame.culprits) {
    const Finding finding = explain(diff, culprit);
    const Place& place = finding.place;
    if (place.phase == Phase::kInput || place.phase == Phase::kOptimizer) continue;
    // Other errors in forward count by what they do to the results. Those of a weight that was
    // replaced, or of a backward, may not reach a tensor that is compared before it meets others.
    const Link* link = culprit.suspect->link;
    const bool counts =
        place.phase == Phase::kBackward || (finding.cause == Cause::kWeight && link != nullptr &&
                                            step.calls[link->call].outputs.data() != link->slot);
    add_own_error(errors, {place.module, counts ? finding.error_out.value_or(0) : 0, place.phase,
                           step.number, true});
  }
  for (const auto& [outcome, error] : audit.errors) {
    const ValueId value = outcome->value();
    const CallId maker = maker_of(step, diff.target.flow, value);
    const bool is_gradient = step.calls[outcome->call].kind == CallKind::kGradient;
    const Call& owner = step.calls[is_gradient ? outcome->call : maker];
    const bool counts = outcome->kind == kReplaced || outcome->kind == kOutput ||
                        outcome->kind == kLoss || outcome->kind == kGradient;
    const auto known = errors.find(std::string(owner.module));
    if (!counts || maker == 0 || known == errors.end() || !is_inexact(step.values[value].dtype) ||
        step.calls[maker].phase == Phase::kOptimizer ||
        (blame.downstream[value] && !known->second.is_faulty))
      continue;
    add_own_error(errors, {known->first, error, owner.phase, step.number});
  }
  return errors;
}

}  // namespace numprobe
