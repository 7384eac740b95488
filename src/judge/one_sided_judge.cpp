#include <algorithm>
#include <map>

#include "graph/tolerances.h"
#include "judge/assessment.h"
#include "match/tied_weights.h"

namespace numprobe {
namespace {

// What one run has and the other lacks, for one kind of call.
struct OneSided {
  std::vector<CallId> calls;
  bool has_own_parameters = false;  // Among those that have such a call.
};

// `is_judged` tells the parameters that the other run updates by hand.
OneSided one_sided(const Graph& step, const std::vector<CallId>& partners, CallKind kind,
                   const std::function<bool(ValueId)>& is_judged) {
  using Name = std::pair<std::string_view, std::string_view>;
  std::map<Name, bool> parameter_is_paired;
  std::map<Name, CallId> last;
  for (CallId id = 1; id < step.call_end(); ++id) {
    const Call& call = step.calls[id];
    if (call.kind == CallKind::kParameter && is_initial_state(call))
      parameter_is_paired[{call.module, call.name}] = partners[id] != 0;
    if (call.kind == kind) last[{call.module, call.name}] = id;
  }
  OneSided found;
  for (const auto& [name, id] : last) {
    const Call& call = step.calls[id];
    if (partners[id] != 0 || call.outputs.empty() ||
        (kind == CallKind::kUpdate && is_judged(call.outputs[0].value)))
      continue;
    const auto change = kind == CallKind::kUpdate ? change_of(step, call) : std::nullopt;
    const double size = change ? length(*change) : Magnitude::of(step, call.outputs[0].value).norm;
    if (!parameter_is_paired[name]) {
      found.has_own_parameters = true;
    } else if (size > 0) {
      found.calls.push_back(id);
    }
  }
  // The gradient that was made first is the nearest to where the backward pass went missing.
  std::ranges::sort(found.calls, {},
                    [&](CallId id) { return std::pair(step.calls[id].outputs[0].value, id); });
  return found;
}

// A compiled function shows the gradients of parameters only as it hands them to an optimizer.
bool hides(const Graph& step, CallKind kind) {
  return std::ranges::count(step.calls, kind, &Call::kind) == 0 &&
         std::ranges::count(step.calls, CallKind::kBackward, &Call::kind) == 0 &&
         std::ranges::any_of(
             step.calls, [&](const Call& call) { return step.op(call).is_compiled_function(); });
}

void add_suspect(const std::vector<CallId>& golden, const std::vector<CallId>& target,
                 Assessment& assessment) {
  Suspect& suspect = assessment.suspects.emplace_back();
  suspect.cause = Cause::kOneSided;
  const std::vector<CallId>& calls = golden.empty() ? target : golden;
  (golden.empty() ? suspect.call : suspect.golden_call) = calls.front();
  suspect.others = std::ssize(calls) - 1;
}

std::vector<CallId> unpaired_parameters(const Graph& step, const std::vector<CallId>& partners) {
  std::vector<CallId> unpaired;
  for (CallId id = 1; id < step.call_end(); ++id) {
    const Call& call = step.calls[id];
    if (call.kind == CallKind::kParameter && is_initial_state(call) && partners[id] == 0 &&
        !call.outputs.empty())
      unpaired.push_back(id);
  }
  return unpaired;
}

// A module that both runs call has lost a parameter in one, such as a bias. If each run has
// parameters of its own, they may be the same ones fused or renamed.
void judge_parameters(const StepDiff& diff, Assessment& assessment) {
  std::vector<CallId> golden = unpaired_parameters(diff.sides.golden, diff.pairing.target_of);
  std::vector<CallId> target = unpaired_parameters(diff.sides.target, diff.pairing.golden_of);
  if (golden.empty() == target.empty() || !tied_on_one_side(diff.sides, diff.pairing).empty())
    return;
  const ErrorTrack& track = golden.empty() ? diff.target : diff.golden;
  const std::vector<CallId>& partners =
      golden.empty() ? diff.pairing.golden_of : diff.pairing.target_of;
  std::erase_if(golden.empty() ? target : golden, [&](CallId id) {
    const Call& parameter = track.step.calls[id];
    const Summary* summary = track.step.statistics_of(parameter.outputs[0].value);
    const CallId module =
        track.step.enclosing(track.flow.first_use(parameter.outputs[0].value), CallKind::kModule);
    if (module == 0 || partners[module] == 0 || track.step.calls[module].module != parameter.module)
      return true;
    // An exporter folds parameters into constants, so there only the results count.
    const Graph& other = golden.empty() ? diff.sides.golden : diff.sides.target;
    if (track.step.calls[module].has(kFromMetadata) ||
        other.calls[partners[module]].has(kFromMetadata))
      return true;
    // Zeros that are added and ones that multiply change nothing, nor does what the results bear
    // out.
    const std::vector<const Slot*> outputs = tensors_in(track.step.calls[module].outputs);
    const Link* link = outputs.empty()  ? nullptr
                       : golden.empty() ? diff.target_link(outputs[0]->value)
                                        : diff.golden_link(outputs[0]->value);
    // A tolerated layer may hold its weights in another form.
    if (diff.tolerated(golden.empty() ? module : partners[module]) > 0) return true;
    return summary == nullptr || summary->min == summary->max || link == nullptr ||
           link->measure.relative() <= kTolerances.rounding.result_margin * diff.roundoff(*link);
  });
  if (!golden.empty() || !target.empty()) add_suspect(golden, target, assessment);
}

}  // namespace

void judge_one_sided(const StepDiff& diff, Assessment& assessment) {
  if (!diff.context.both_whole) return;
  if (!diff.context.layouts_differ) judge_parameters(diff, assessment);
  for (const CallKind kind : {CallKind::kGradient, CallKind::kUpdate}) {
    const OneSided golden = one_sided(diff.sides.golden, diff.pairing.target_of, kind,
                                      [&](ValueId id) { return diff.golden_link(id) != nullptr; });
    const OneSided target = one_sided(diff.sides.target, diff.pairing.golden_of, kind,
                                      [&](ValueId id) { return diff.target_link(id) != nullptr; });
    if (golden.calls.empty() && target.calls.empty()) continue;
    if (hides(golden.calls.empty() ? diff.sides.golden : diff.sides.target, kind)) continue;
    assessment.trains_other_parameters =
        !diff.context.layouts_differ && (golden.has_own_parameters || target.has_own_parameters);
    if (!assessment.trains_other_parameters) add_suspect(golden.calls, target.calls, assessment);
    return;
  }
}

}  // namespace numprobe
