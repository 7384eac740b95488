#include "judge/placement.h"

#include <algorithm>
#include <unordered_set>

#include "judge/blame.h"
#include "trace/following.h"

namespace numprobe {
namespace {

// Whether only data leads to a call: no module's work, no weight.
bool prepares_input(const StepDiff& diff, const Link& link) {
  const Graph& step = diff.sides.target;
  std::vector<ValueId> pending{link.target};
  std::unordered_set<ValueId> seen;
  while (!pending.empty()) {
    const ValueId id = pending.back();
    pending.pop_back();
    const Call& producer = step.calls[step.values[id].producer];
    if (!seen.insert(id).second) continue;
    if (producer.parent != 0 || producer.kind == CallKind::kModule ||
        producer.phase != Phase::kForward || diff.target.flow.state_of(id) != 0 ||
        step.values[id].origin == Origin::kUnseen || diff.is_carried_over(id) ||
        step.replacement_of(id) != 0) {
      return false;
    }
    for (const ValueId source : diff.target.flow.sources(id)) pending.push_back(source);
  }
  return std::ranges::any_of(step.calls,
                             [](const Call& call) { return call.kind == CallKind::kModule; });
}

// The gradient that `value` becomes, if it becomes nothing else.
const Call* gradient_made_of(const StepDiff& diff, ValueId value) {
  const std::vector<Call>& calls = diff.sides.target.calls;
  for (int hops = 0; hops < 8; ++hops) {
    const auto found = std::ranges::find_if(calls, [&](const Call& call) {
      return call.kind == CallKind::kGradient && !call.outputs.empty() &&
             call.outputs[0].value == value;
    });
    if (found != calls.end()) return &*found;
    if (diff.target.flow.products(value).size() != 1) break;
    value = diff.target.flow.products(value)[0];
  }
  return nullptr;
}

class Placer {
 public:
  Placer(const StepDiff& diff, const Suspect& suspect)
      : diff_(diff), sides_(diff.sides), suspect_(suspect) {}

  [[nodiscard]] Place locate(const Location& location) const {
    const Graph& step = location.in_golden ? sides_.golden : sides_.target;
    Place place = location.in_golden || location.call != suspect_.call
                      ? place_of(step, location.call)
                      : locate_in_target();
    if (suspect_.cause == Cause::kOneSided && step.calls[location.call].is_state())
      place = place_at_first_use(location);
    // A gradient that stops in forward is missed in backward.
    const Graph& own = suspect_.call != 0 ? sides_.target : sides_.golden;
    const CallId blamed = suspect_.call != 0 ? suspect_.call : suspect_.golden_call;
    if (own.calls[blamed].phase == Phase::kBackward) place.phase = Phase::kBackward;
    if (suspect_.cause == Cause::kOneSided) place.parameter = qualified_name(own.calls[blamed]);
    if (location.in_golden) {
      place.rank = sides_.target.rank;
      place.call = 0;
      place.module = diff_.pairing.names.to_target(place.module);
    }
    if (suspect_.call == 0) place.parameter = diff_.pairing.names.to_target(place.parameter);
    if (suspect_.link != nullptr && suspect_.cause != Cause::kWeight &&
        step.calls[location.call].parent == 0 && place.phase == Phase::kForward &&
        is_batch_input(step.calls[location.call]))
      place.phase = Phase::kInput;
    return with_parameter(place);
  }

 private:
  [[nodiscard]] const Call& call() const { return sides_.target.calls[suspect_.call]; }

  [[nodiscard]] Place place_at_first_use(const Location& location) const {
    const ErrorTrack& track = location.in_golden ? diff_.golden : diff_.target;
    return place_of(track.step,
                    track.flow.first_use(track.step.calls[location.call].outputs[0].value));
  }

  [[nodiscard]] bool is_batch_input(const Call& blamed) const {
    if (blamed.kind == CallKind::kSaved || suspect_.cause == Cause::kInside ||
        sides_.target.calls[suspect_.link->call].is_state())
      return false;
    return (suspect_.cause == Cause::kInput && !diff_.is_carried_over(suspect_.link->target)) ||
           ((!suspect_.link->is_outcome ||
             sides_.target.calls[suspect_.link->call].name == kFollowedInput) &&
            prepares_input(diff_, *suspect_.link));
  }

  [[nodiscard]] Place locate_in_target() const {
    if (suspect_.cause == Cause::kWeight) {
      Place place = place_of(sides_.target, first_use_of_state(diff_, suspect_.call));
      place.phase = Phase::kForward;
      place.module = call().module;
      place.parameter = qualified_name(call());
      return place;
    }
    CallId id = suspect_.call;
    // What reaches a module from unseen work was made in the module around it.
    if (suspect_.cause == Cause::kUnseen && call().kind == CallKind::kModule &&
        call().phase == Phase::kForward && call().parent != 0 &&
        !suspect_.link->is_output_of(call())) {
      id = call().parent;
    }
    Place place = place_of(sides_.target, id);
    if (is_replacement(call())) place.op = sides_.target.calls[call().parent].name;
    if (id != suspect_.call) place.source = place_of(sides_.target, suspect_.call).source;
    if (call().kind == CallKind::kUpdate && suspect_.link != nullptr) {
      if (const CallId inside = operator_behind_update(diff_, suspect_))
        place.source = place_of(sides_.target, inside).source;
    }
    return place;
  }

  // Work on the way to one parameter's gradient is blamed on that parameter.
  [[nodiscard]] Place with_parameter(Place place) const {
    if (suspect_.link == nullptr || suspect_.cause == Cause::kBatching) return place;
    const Outcome* outcome = diff_.outcome_of(*suspect_.link);
    const Call* owner =
        &sides_.target.calls[outcome != nullptr && outcome->state != 0 ? outcome->state
                                                                       : suspect_.link->call];
    if (owner->is_operation() && owner->phase == Phase::kOptimizer)
      owner = gradient_made_of(diff_, suspect_.link->target);
    if (owner == nullptr || !concerns_parameter(owner->kind)) return place;
    place.parameter = qualified_name(*owner);
    if (place.module.empty()) place.module = owner->module;
    return place;
  }

  const StepDiff& diff_;
  Sides sides_;
  const Suspect& suspect_;
};

}  // namespace

Location narrow(const StepDiff& diff, const Suspect& suspect) {
  const Call& own = suspect.call != 0 ? diff.sides.target.calls[suspect.call]
                                      : diff.sides.golden.calls[suspect.golden_call];
  if (own.phase == Phase::kBackward && (suspect.is_of_work() || suspect.cause == Cause::kOneSided ||
                                        suspect.cause == Cause::kWiring)) {
    if (Location stop = where_gradient_stops(diff, suspect); stop.call != 0) return stop;
  }
  if (suspect.is_of_work()) return first_own_work(diff, suspect);
  return {suspect.call != 0 ? suspect.call : suspect.golden_call, suspect.call == 0, ""};
}

Place place_of(const StepDiff& diff, const Suspect& suspect, const Location& location) {
  return Placer(diff, suspect).locate(location);
}

const Frame* golden_line(const StepDiff& diff, const Suspect& suspect, const Place& place) {
  if (place.node.empty() || place.call == 0) return nullptr;
  const CallId partner = diff.pairing.golden_of[place.call];
  if (partner != 0) return diff.sides.golden.source_of(partner);
  const std::string module = diff.pairing.names.to_golden(place.module);
  for (const CallId id : suspect.golden_work) {
    if (diff.sides.golden.calls[id].module == module) return diff.sides.golden.source_of(id);
  }
  const CallId outer = diff.sides.target.calls[place.call].parent;
  return module.empty() ? nullptr : diff.sides.golden.source_of(diff.pairing.golden_of[outer]);
}

}  // namespace numprobe
