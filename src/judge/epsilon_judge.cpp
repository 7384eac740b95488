// Beside a large variance, another epsilon moves a result by less than a compiler's rounding may.
// It changes the function all the same, as it does where it is an operator's argument.
#include <algorithm>
#include <map>

#include "graph/synonyms.h"
#include "judge/assessment.h"

namespace numprobe {
namespace {

struct Epsilon {
  const Slot* slot;
  bool is_listed;  // Among a module's attributes, and not an operator's argument.

  [[nodiscard]] double number() const { return *slot->as<double>(); }
};

// An argument of that name, or the number that was added to what the call takes the root of.
const Slot* epsilon_of(const Graph& step, const Call& call) {
  for (const Slot& slot : call.inputs) {
    if (slot.value == 0 && common_argument(slot.name) == "eps") return &slot;
  }
  const std::string_view name = step.op(call).name;
  if ((name != "sqrt" && name != "rsqrt") || call.inputs.empty()) return nullptr;
  const CallId sum = step.values[call.inputs[0].value].producer;
  if (step.op(sum).name != "add" || step.calls[sum].inputs.size() < 2) return nullptr;
  return &step.calls[sum].inputs[1];
}

std::map<CallId, std::vector<Epsilon>> epsilons_by_module(const Graph& step) {
  std::map<CallId, std::vector<Epsilon>> epsilons;
  for (CallId id = 1; id < step.call_end(); ++id) {
    const Call& call = step.calls[id];
    const bool is_listed = call.name == kAttributesCall;
    if (call.phase != Phase::kForward || !(is_listed || call.is_operation())) continue;
    const Slot* slot = epsilon_of(step, call);
    if (slot != nullptr && slot->value == 0 && slot->as<double>() != nullptr)
      epsilons[step.enclosing(id, CallKind::kModule)].push_back({slot, is_listed});
  }
  return epsilons;
}

// The earliest result of the module that differs at all; null if there is none.
const Link* differing_result(const StepDiff& diff, CallId module) {
  const Link* first = nullptr;
  for (const SlotPair output :
       paired_outputs(diff.sides, diff.partner_of(module), diff.sides.target.calls[module])) {
    const Link* link = diff.link_of(output);
    if (link != nullptr && link->measure.is_known() && link->measure.error() > 0 &&
        (first == nullptr || link->target < first->target))
      first = link;
  }
  return first;
}

// Either run may show fewer than the module has, so each must have one that the other lacks.
std::optional<SlotPair> differing_epsilons(const std::vector<Epsilon>& golden,
                                           const std::vector<Epsilon>& target, DType golden_type,
                                           DType target_type) {
  const auto agree = [&](Epsilon ours, Epsilon theirs) {
    return ours.number() == theirs.number() ||
           differ_by_rounding(ours.number(), theirs.number(), coarser(golden_type, target_type)) ||
           (is_type_limit(ours.number(), golden_type) &&
            is_type_limit(theirs.number(), target_type));
  };
  const auto ours = std::ranges::find_if(golden, [&](Epsilon one) {
    return std::ranges::none_of(target, [&](Epsilon other) { return agree(one, other); });
  });
  const auto theirs = std::ranges::find_if(target, [&](Epsilon one) {
    return std::ranges::none_of(golden, [&](Epsilon other) { return agree(other, one); });
  });
  if (ours == golden.end() || theirs == target.end() || !(ours->is_listed || theirs->is_listed))
    return std::nullopt;
  return SlotPair{ours->slot, theirs->slot};
}

}  // namespace

void judge_epsilons(const StepDiff& diff, Assessment& assessment) {
  const Sides sides = diff.sides;
  if (std::ranges::count(sides.golden.calls, kAttributesCall, &Call::name) == 0 &&
      std::ranges::count(sides.target.calls, kAttributesCall, &Call::name) == 0)
    return;
  const auto in_golden = epsilons_by_module(sides.golden);
  std::vector<Suspect> suspects;
  for (const auto& [module, epsilons] : epsilons_by_module(sides.target)) {
    const CallId partner = diff.pairing.golden_of[module];
    const Link* link =
        partner != 0 && in_golden.contains(partner) ? differing_result(diff, module) : nullptr;
    if (link == nullptr) continue;
    const std::optional<SlotPair> pair =
        differing_epsilons(in_golden.at(partner), epsilons, sides.golden.values[link->golden].dtype,
                           sides.target.values[link->target].dtype);
    if (!pair) continue;
    Suspect& suspect = suspects.emplace_back();
    suspect.cause = Cause::kArgument;
    suspect.call = module;
    suspect.link = link;
    suspect.error_in = assessment.of(diff, *link).error_in;
    suspect.limit = assessment.of(diff, *link).limit;
    suspect.scalars = {*pair};
  }
  assessment.suspects.insert(assessment.suspects.begin(), suspects.begin(), suspects.end());
}

}  // namespace numprobe
