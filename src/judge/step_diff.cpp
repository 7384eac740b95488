#include "judge/step_diff.h"

#include <algorithm>
#include <unordered_set>

#include "graph/tolerances.h"
#include "judge/outcome_pairing.h"
#include "judge/scopes.h"
#include "match/boundary_gradients.h"
#include "trace/following.h"

namespace numprobe {
namespace {

uint64_t key_of(SlotPair slots) {
  return uint64_t{slots.golden->value} << 32 | slots.target->value;
}

std::optional<uint64_t> number_in(const Call& call, std::string_view name) {
  const Slot* slot = find_slot(call.inputs, name);
  const int64_t* number = slot != nullptr ? slot->as<int64_t>() : nullptr;
  return number != nullptr ? std::optional(static_cast<uint64_t>(*number)) : std::nullopt;
}

// Finds the value that a replacement was taken from, also in another recording with the same bits.
class GoldenValues {
 public:
  explicit GoldenValues(const Graph& step) : step_(step) {
    for (ValueId id = 1; id < step.values.size(); ++id) {
      if (const Summary* summary = step.values[id].summary.get()) ids_.emplace(summary->digest, id);
    }
  }

  static bool is_named_by(const Graph& step, ValueId id, const Call& replacement) {
    const Summary* summary = step.statistics_of(id);
    return summary != nullptr && summary->digest == number_in(replacement, kGoldenDigest);
  }

  // 0 if there is none.
  [[nodiscard]] ValueId named_by(const Call& replacement) const {
    const uint64_t id = number_in(replacement, kGoldenValue).value_or(0);
    if (id < step_.values.size() && is_named_by(step_, static_cast<ValueId>(id), replacement))
      return static_cast<ValueId>(id);
    const auto found = ids_.find(number_in(replacement, kGoldenDigest).value_or(0));
    return found == ids_.end() ? 0 : found->second;
  }

 private:
  const Graph& step_;
  std::unordered_map<uint64_t, ValueId> ids_;
};

}  // namespace

StepDiff::StepDiff(Sides steps, const ModuleNames& names, const StepContext& known,
                   Workers& workers)
    : StepDiff(steps, names, known, workers,
               std::async(known.may_use_threads ? std::launch::async : std::launch::deferred, [&] {
                 return std::pair(ErrorTrack(steps.golden, known.golden, known.kernels),
                                  ErrorTrack(steps.target, known.target, known.kernels));
               })) {}

StepDiff::StepDiff(Sides steps, const ModuleNames& names, const StepContext& known,
                   Workers& workers, std::future<std::pair<ErrorTrack, ErrorTrack>> coming)
    : sides(steps),
      context(known),
      pairing(pair_calls(steps, names, known.regroups ? Batches::kRegrouped : Batches::kUnknown)),
      tracks(coming.get()),
      first_links_(steps.target.values.size(), kNoLink),
      golden_links_(steps.golden.values.size(), kNoLink),
      target_links_(steps.target.values.size(), kNoLink),
      nearest_links_(target_links_) {
  for (const Outcome& outcome : target_outcomes) outcome_links_.emplace(outcome.slot, kNoLink);
  links_.reserve(steps.target.values.size());
  link_results(workers);
  link_arrivals(workers);
  link_replacements(workers);
  link_outcomes(workers);
  find_tolerated();
}

void StepDiff::propagate_errors() {
  std::vector<double> golden_errors = errors_of(golden_links_);
  // Of a value that was replaced, only the error of the cast goes on.
  for (const Link& link : links_) {
    if (link.role == Link::Role::kReplaced && link.measure.is_known() &&
        &link == nearest_link(link.target))
      golden_errors[link.golden] = link.measure.passed_on();
  }
  std::future<void> other =
      std::async(context.may_use_threads ? std::launch::async : std::launch::deferred,
                 [&] { golden.propagate_errors(golden_errors); });
  target.propagate_errors(errors_of(target_links_));
  other.get();
}

void StepDiff::link_results(Workers& workers) {
  for (CallId id = 1; id < sides.target.call_end(); ++id) {
    const Call& call = sides.target.calls[id];
    if (context.progress && id % 64 == 0)
      context.progress(static_cast<double>(id) / sides.target.call_end());
    if (!call.is_operation() && !call.is_state()) continue;
    for (const CallId partner : pairing.partners_of(id)) {
      for (const SlotPair slots : paired_outputs(sides, sides.golden.calls[partner], call)) {
        const bool are_made_here = sides.target.values[slots.target->value].producer == id &&
                                   sides.golden.values[slots.golden->value].producer == partner;
        if (call.is_state() || are_made_here)
          add(slots, call.is_state() ? Link::Role::kState : Link::Role::kResult, id, workers);
      }
    }
  }
}

void StepDiff::link_arrivals(Workers& workers) {
  // A pipeline stage is a model that lacks some layers: its inputs and outputs are not the model's.
  std::unordered_set<CallId> stages;
  for (CallId id = 1; id < sides.golden.call_end() && context.layouts_differ; ++id) {
    const Call& call = sides.golden.calls[id];
    if (call.kind == CallKind::kModule && pairing.target_of[id] == 0)
      stages.insert(pairing.target_of[call.parent]);
  }
  // A module's outputs come after all inside it, so they wait for the first call outside.
  std::vector<CallId> open;
  const auto close_until = [&](CallId parent) {
    for (; !open.empty() && open.back() > parent; open.pop_back()) {
      const Call& call = sides.target.calls[open.back()];
      const auto role = call.kind == CallKind::kUpdate ? Link::Role::kUpdate : Link::Role::kArrival;
      for (const CallId partner : pairing.partners_of(open.back())) {
        for (const SlotPair slots : paired_outputs(sides, sides.golden.calls[partner], call))
          add(slots, role, open.back(), workers);
      }
    }
  };
  for (CallId id = 1; id < sides.target.call_end(); ++id) {
    const Call& call = sides.target.calls[id];
    close_until(call.parent);
    if (pairing.golden_of[id] == 0 || stages.contains(id) || call.is_state()) continue;
    if (is_inside_optimizer(sides.target, id)) continue;
    for (const CallId partner : pairing.partners_of(id)) {
      for (const SlotPair slots : paired_inputs(sides, sides.golden.calls[partner], call))
        add(slots, Link::Role::kArrival, id, workers);
    }
    open.push_back(id);
  }
  close_until(0);
  for (const auto& [slots, call] : pair_boundary_gradients(sides, pairing))
    add(slots, Link::Role::kArrival, call, workers);
}

void StepDiff::link_replacements(Workers& workers) {
  if (!context.is_followed) return;
  const GoldenValues goldens(sides.golden);
  std::unordered_map<ValueId, CallId> gradients;
  for (CallId id = 1; id < sides.target.call_end(); ++id) {
    const Call& call = sides.target.calls[id];
    if (call.outputs.empty()) continue;
    if (call.kind == CallKind::kGradient) gradients[call.outputs[0].value] = id;
    if (sides.target.replacement_of(call.outputs[0].value) != id) continue;
    const Slot golden_slot{{}, 0, goldens.named_by(call), {}};
    if (golden_slot.value == 0) continue;
    const auto gradient = gradients.find(call.inputs[0].value);
    CallId place = gradient != gradients.end() ? gradient->second : id;
    // State belongs to the call that names it: a parameter's, or the update that comes next.
    if (call.name == kFollowedState) {
      place = target.flow.state_of(call.outputs[0].value);
      for (CallId next = id; place == 0 && next < sides.target.call_end(); ++next)
        place = is_replacement(sides.target.calls[next]) ? 0 : next;
    }
    const bool is_state = sides.target.calls[place].is_state();
    add({&golden_slot, call.inputs.data()}, is_state ? Link::Role::kState : Link::Role::kArrival,
        place, workers);
    add({&golden_slot, call.outputs.data()}, Link::Role::kReplaced, id, workers);
  }
}

void StepDiff::find_tolerated() {
  for (const auto& [pattern, error] : context.tolerated) {
    const std::vector<bool> within = calls_within_either(sides, pairing, pattern);
    tolerated_.resize(within.size());
    for (CallId id = 1; id < within.size(); ++id)
      tolerated_[id] = std::max(tolerated_[id], within[id] ? error : 0);
  }
}

double StepDiff::tolerated(const Link& link) const {
  if (tolerated_.empty()) return 0;
  const std::vector<Slot>& outputs = sides.target.calls[link.call].outputs;
  const bool is_returned = std::ranges::count(outputs, link.target, &Slot::value) > 0;
  return std::max(tolerated_[maker_of(sides.target, target.flow, link.target)],
                  is_returned ? tolerated_[link.call] : 0);
}

void StepDiff::link_outcomes(Workers& workers) {
  for (const OutcomePair& pair : pair_remaining_outcomes(*this))
    outcome_links_[pair.slots.target] = add(pair.slots, Link::Role::kArrival, pair.call, workers);
  for (const auto& [slot, index] : outcome_links_) {
    if (index != kNoLink) links_[index].is_outcome = true;
  }
}

uint32_t StepDiff::add(SlotPair slots, Link::Role role, CallId call, Workers& workers) {
  const uint32_t known = find_link(slots);
  const uint32_t index = known != kNoLink ? known : static_cast<uint32_t>(links_.size());
  if (const auto outcome = outcome_links_.find(slots.target); outcome != outcome_links_.end())
    outcome->second = std::min(outcome->second, index);
  if (known != kNoLink) return index;
  uint32_t& first = first_links_[slots.target->value];
  (first == kNoLink ? first : further_links_[key_of(slots)]) = index;
  constexpr uint32_t kLinksBetweenReleases = 1U << 15U;
  for (const Graph* step : {&sides.golden, &sides.target}) {
    if (step->release_pages && index % kLinksBetweenReleases == 0) step->release_pages();
  }
  const ValueId golden_value = slots.golden->value;
  const ValueId target_value = slots.target->value;
  Measure found = measure(sides, golden_value, target_value, workers);
  if (!found.is_known() && sides.target.calls[call].kind == CallKind::kModule)
    found = estimate_permuted(sides, golden_value, target_value);
  // A replacement that is passed in the place of another tensor is as wrong as any value.
  if (sides.target.replacement_of(target_value) != 0 &&
      GoldenValues::is_named_by(sides.golden, golden_value,
                                sides.target.calls[sides.target.replacement_of(target_value)]))
    role = Link::Role::kReplaced;
  links_.push_back({golden_value, target_value, role, false, call, slots.target, found});
  if (!found.is_known()) return index;
  if (role != Link::Role::kReplaced)
    golden_links_[golden_value] = std::min(golden_links_[golden_value], index);
  target_links_[target_value] = std::min(target_links_[target_value], index);
  const Link* nearest = nearest_link(target_value);
  if (nearest == nullptr || found.error() < nearest->measure.error())
    nearest_links_[target_value] = index;
  return index;
}

const Link* StepDiff::link_of(const Outcome& outcome) const {
  const auto found = outcome_links_.find(outcome.slot);
  return found == outcome_links_.end() ? nullptr : at(found->second);
}

const Outcome* StepDiff::outcome_of(const Link& link) const {
  const auto found =
      std::ranges::find(target_outcomes, &link, [&](const Outcome& one) { return link_of(one); });
  return found == target_outcomes.end() ? nullptr : &*found;
}

std::vector<bool> StepDiff::covered(const ErrorTrack& track,
                                    const std::vector<uint32_t>& links) const {
  std::vector<bool> is_covered(links.size());
  // The loss of a part of a batch has no partner, and leads to the gradients.
  const bool has_parts =
      pairing.resized_target != 0 && std::ranges::any_of(target_outcomes, [&](const Outcome& one) {
        return one.kind == Outcome::Kind::kGradient && nearest_link(one.value()) != nullptr;
      });
  for (const Outcome& outcome : &track == &golden ? golden_outcomes : target_outcomes) {
    if (has_parts && outcome.kind == Outcome::Kind::kLoss) is_covered[outcome.value()] = true;
  }
  // Where no operators lead from a module to the loss, its backward shows that it counts.
  for (const Call& call : track.step.calls) {
    if (!has_parts || call.kind != CallKind::kModule) continue;
    for (const Slot& output : track.step.calls[call.forward].outputs)
      is_covered[output.value] = true;
  }
  for (auto id = static_cast<ValueId>(links.size()); id-- > 1;) {
    if (!is_covered[id] && links[id] == kNoLink) continue;
    is_covered[id] = is_covered[track.step.values[id].base] = true;
    for (const ValueId source : track.flow.sources(id)) is_covered[source] = true;
  }
  return is_covered;
}

std::vector<double> StepDiff::errors_of(const std::vector<uint32_t>& links) const {
  std::vector<double> errors(links.size());
  std::ranges::transform(links, errors.begin(), [&](uint32_t index) {
    return index == kNoLink ? -1 : links_[index].measure.passed_on();
  });
  return errors;
}

uint32_t StepDiff::find_link(SlotPair slots) const {
  const uint32_t first = first_links_[slots.target->value];
  if (first == kNoLink || links_[first].golden == slots.golden->value) return first;
  const auto found = further_links_.find(key_of(slots));
  return found == further_links_.end() ? kNoLink : found->second;
}

const Link* StepDiff::link_of(SlotPair slots) const { return at(find_link(slots)); }

double StepDiff::error_of(SlotPair slots) const {
  const Link* link = link_of(slots);
  const Measure measure =
      link != nullptr ? link->measure : estimate(sides, slots.golden->value, slots.target->value);
  if (measure.is_known()) return measure.passed_on();
  return std::max(golden.error(slots.golden->value), target.error(slots.target->value));
}

bool StepDiff::exceeds(const Link& link, double limit) const {
  return link.measure.error() > limit ||
         (context.exact && limit == 0 && link.measure.state == Measure::State::kDifferent);
}

double StepDiff::noise_limit(const Link& link) const {
  const double noise = context.noise.empty() ? 0 : context.noise[link.golden];
  return std::max(kTolerances.measuring.noise_margin * noise, tolerated(link) * link.measure.scale);
}

}  // namespace numprobe
