#include "analysis/blame/evidence.h"

#include <algorithm>
#include <unordered_set>

namespace numprobe {
namespace {

uint64_t key_of(SlotPair slots) {
  return uint64_t{slots.golden->value} << 32 | slots.target->value;
}

}  // namespace

bool is_inside_optimizer(const Step& step, CallId call) {
  return step.calls[call].phase == Phase::kOptimizer && step.calls[call].is_operation() &&
         step.enclosing(call, CallKind::kOptimizer) != 0;
}

Evidence::Evidence(Sides steps, const ModuleNames& names, const Circumstances& known,
                   Workers& workers)
    : Evidence(steps, names, known, workers,
               std::async(known.may_use_threads ? std::launch::async : std::launch::deferred, [&] {
                 return std::pair(ErrorTrack(steps.golden, known.golden, known.kernels),
                                  ErrorTrack(steps.target, known.target, known.kernels));
               })) {}

Evidence::Evidence(Sides steps, const ModuleNames& names, const Circumstances& known,
                   Workers& workers, std::future<std::pair<ErrorTrack, ErrorTrack>> coming)
    : sides(steps),
      circumstances(known),
      pairing(pair_calls(steps, names)),
      tracks(coming.get()),
      golden_links_(steps.golden.values.size(), kNoLink),
      target_links_(steps.target.values.size(), kNoLink),
      nearest_links_(target_links_) {
  link_results(workers);
  link_arrivals(workers);
}

void Evidence::settle() {
  std::future<void> other =
      std::async(circumstances.may_use_threads ? std::launch::async : std::launch::deferred,
                 [&] { golden.settle(errors_of(golden_links_)); });
  target.settle(errors_of(target_links_));
  other.get();
}

void Evidence::link_results(Workers& workers) {
  for (CallId id = 1; id < sides.target.call_end(); ++id) {
    const Call& call = sides.target.calls[id];
    if (circumstances.progress && id % 64 == 0)
      circumstances.progress(static_cast<double>(id) / sides.target.call_end());
    const CallId partner = pairing.golden_of[id];
    if (partner == 0 || !(call.is_operation() || call.is_state())) continue;
    for (const SlotPair slots : paired_outputs(sides, partner_of(id), call)) {
      if (call.is_state()) {
        add(slots, Link::Role::kState, id, workers);
      } else if (sides.target.values[slots.target->value].producer == id &&
                 sides.golden.values[slots.golden->value].producer == partner) {
        add(slots, Link::Role::kResult, id, workers);
      }
    }
  }
}

void Evidence::link_arrivals(Workers& workers) {
  // A pipeline stage is a model that lacks some layers: its inputs and outputs are not the model's.
  std::unordered_set<CallId> stages;
  for (CallId id = 1; id < sides.golden.call_end() && circumstances.layouts_differ; ++id) {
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
      for (const SlotPair slots : paired_outputs(sides, partner_of(open.back()), call)) {
        add(slots, role, open.back(), workers);
      }
    }
  };
  for (CallId id = 1; id < sides.target.call_end(); ++id) {
    const Call& call = sides.target.calls[id];
    close_until(call.parent);
    if (pairing.golden_of[id] == 0 || stages.contains(id) || call.is_state()) continue;
    if (is_inside_optimizer(sides.target, id)) continue;
    for (const SlotPair slots : paired_inputs(sides, partner_of(id), call)) {
      add(slots, Link::Role::kArrival, id, workers);
    }
    open.push_back(id);
  }
  close_until(0);
}

void Evidence::add(SlotPair slots, Link::Role role, CallId call, Workers& workers) {
  const auto index = static_cast<uint32_t>(links_.size());
  const auto [known, is_new] = link_indices_.emplace(key_of(slots), index);
  if (!is_new) return;
  const ValueId golden_value = slots.golden->value;
  const ValueId target_value = slots.target->value;
  links_.push_back({golden_value, target_value, role, call, slots.target,
                    measure(sides, golden_value, target_value, workers)});
  if (!links_.back().measure.is_known()) return;
  golden_links_[golden_value] = std::min(golden_links_[golden_value], index);
  target_links_[target_value] = std::min(target_links_[target_value], index);
  const Link* nearest = nearest_link(target_value);
  if (nearest == nullptr || links_.back().measure.error() < nearest->measure.error())
    nearest_links_[target_value] = index;
}

std::vector<double> Evidence::errors_of(const std::vector<uint32_t>& links) const {
  std::vector<double> errors(links.size());
  std::ranges::transform(links, errors.begin(), [&](uint32_t index) {
    return index == kNoLink ? -1 : links_[index].measure.passed_on();
  });
  return errors;
}

const Link* Evidence::link_of(SlotPair slots) const {
  const auto found = link_indices_.find(key_of(slots));
  return found == link_indices_.end() ? nullptr : &links_[found->second];
}

double Evidence::error_of(SlotPair slots) const {
  const Link* link = link_of(slots);
  const Measure measure =
      link != nullptr ? link->measure : estimate(sides, slots.golden->value, slots.target->value);
  if (measure.is_known()) return measure.passed_on();
  return std::max(golden.error(slots.golden->value), target.error(slots.target->value));
}

bool Evidence::exceeds(const Link& link, double limit) const {
  return link.measure.error() > limit ||
         (circumstances.exact && limit == 0 && link.measure.state == Measure::State::kDifferent);
}

double Evidence::noise_limit(const Link& link) const {
  constexpr double kNoiseMargin = 4;
  return circumstances.noise.empty() ? 0 : kNoiseMargin * circumstances.noise[link.golden];
}

}  // namespace numprobe
