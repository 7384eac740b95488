// A tolerated layer may get its results in any way, as a quantised one multiplies by whole numbers
// and scales afterwards. So it is judged by its results alone. Modules that call others are not, as
// their children's errors add up; there each call may add the tolerated error.
#include <algorithm>
#include <cmath>
#include <set>

#include "graph/tolerances.h"
#include "judge/assessment.h"
#include "judge/scopes.h"

namespace numprobe {
namespace {

std::vector<CallId> tolerated_layers(const StepDiff& diff) {
  const Graph& step = diff.sides.target;
  std::set<CallId> layers;
  for (CallId id = 1; id < step.call_end(); ++id) {
    const Call& call = step.calls[id];
    if (call.kind != CallKind::kModule || call.phase != Phase::kForward ||
        diff.pairing.golden_of[id] == 0)
      continue;
    for (CallId outer = call.parent; outer != 0; outer = step.calls[outer].parent)
      layers.erase(outer);
    if (diff.tolerated(id) > 0) layers.insert(id);
  }
  return {layers.begin(), layers.end()};
}

// Returns whether its results are within the tolerated error and what its inputs explain.
bool judge_layer(const StepDiff& diff, CallId id, Assessment& assessment) {
  const Call& golden = diff.partner_of(id);
  const Call& call = diff.sides.target.calls[id];
  double error_in = 0;
  for (const SlotPair input : paired_inputs(diff.sides, golden, call)) {
    const double norm = diff.golden.size(input.golden->value).norm;
    if (norm > 0) error_in = std::max(error_in, diff.error_of(input) / norm);
  }
  const std::vector<SlotPair> outputs = paired_outputs(diff.sides, golden, call);
  bool is_within = !outputs.empty();
  for (const SlotPair output : outputs) {
    const Link* link = diff.link_of(output);
    if (link == nullptr || !link->measure.is_known()) return false;
    const auto limit = [&](double amplification) {
      return link->measure.scale *
             std::hypot(diff.tolerated(id), amplification * (error_in + diff.roundoff(*link)));
    };
    if (!diff.exceeds(*link, limit(kTolerances.unpaired.margin))) {
      assessment.tolerated_results[link] = id;
      continue;
    }
    is_within = false;
    if (diff.exceeds(*link, limit(kTolerances.amplification.unknown))) {
      assessment.suspects.push_back(
          suspect_arrival(diff, *link, error_in, limit(kTolerances.unpaired.margin)));
      assessment.suspects.back().call = id;
      assessment.suspects.back().cause = Cause::kTolerance;
    }
  }
  return is_within;
}

}  // namespace

void judge_tolerated(const StepDiff& diff, Assessment& assessment) {
  const Graph& step = diff.sides.target;
  std::set<std::string_view> within;
  std::set<std::string_view> beyond;
  for (const CallId id :
       diff.context.tolerated.empty() ? std::vector<CallId>() : tolerated_layers(diff))
    (judge_layer(diff, id, assessment) ? within : beyond).insert(step.calls[id].module);
  std::set<std::string_view> blamed;
  for (const Suspect& suspect : assessment.suspects) {
    if (suspect.cause == Cause::kTolerance) blamed.insert(step.calls[suspect.call].module);
  }
  std::erase_if(assessment.suspects, [&](const Suspect& suspect) {
    if (suspect.link == nullptr || suspect.cause == Cause::kTolerance) return false;
    const CallId maker = maker_of(step, diff.target.flow, suspect.link->target);
    const std::string_view module = step.calls[maker].module;
    return maker != 0 && step.calls[maker].phase == Phase::kForward &&
           (blamed.contains(module) || (within.contains(module) && !beyond.contains(module)));
  });
}

}  // namespace numprobe
