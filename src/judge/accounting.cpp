#include "judge/accounting.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "graph/tolerances.h"
#include "judge/masked_rows.h"
#include "judge/norm_test.h"
#include "trace/following.h"

namespace numprobe {
namespace {

constexpr Tolerances::Audit kAudit = kTolerances.audit;

void merge(Account& sum, const Account& part) {
  sum.level = std::max(sum.level, part.level);
  sum.stretch = std::max(sum.stretch, part.stretch);
  sum.follows_masked_rows = sum.follows_masked_rows || part.follows_masked_rows;
  if (sum.origin == nullptr || (part.origin != nullptr && part.origin->target < sum.origin->target))
    sum.origin = part.origin;
}

// What making a value adds to a stretch.
int length_of(const Graph& step, ValueId id) {
  if (is_unseen(step, id)) return kAudit.longest_stretch + 1;
  const CallId producer = step.values[id].producer;
  return producer != 0 && !step.calls[producer].has(kView) && !step.op(producer).has(kTransfer) ? 1
                                                                                                : 0;
}

}  // namespace

Accounting::Accounting(const StepDiff& diff, const Assessment& assessment)
    : diff_(diff),
      assessment_(assessment),
      step_(diff.sides.target),
      golden_stretches_(diff.sides.golden.values.size()),
      accounts_(step_.values.size()) {
  find_scales();
  find_weight_levels();
  for (ValueId id = 1; id < golden_stretches_.size(); ++id) {
    int longest = 0;
    for (const ValueId source : diff.golden.flow.sources(id))
      longest =
          std::max(longest, diff.golden_link(source) != nullptr ? 0 : golden_stretches_[source]);
    golden_stretches_[id] =
        std::min(longest + length_of(diff.sides.golden, id), kAudit.longest_stretch + 1);
  }
  Account latest{level_};  // For work whose inputs were not seen.
  for (ValueId id = 1; id < accounts_.size(); ++id) {
    if (is_unseen(step_, id)) before_unseen_[id] = latest;
    const Link* link = diff.nearest_link(id);
    const CallId producer = step_.values[id].producer;
    // An optimizer is judged by its updates, and what serves only the backward by the gradients.
    const bool is_passed_over = link != nullptr && link->role == Link::Role::kResult &&
                                !link->is_outcome &&
                                (is_inside_optimizer(step_, producer) ||
                                 (is_inexact(step_.values[id].dtype) &&
                                  link->slot != step_.calls[producer].outputs.data() &&
                                  std::isinf(assessment.of(diff, *link).first_order) &&
                                  step_.calls[producer].phase == Phase::kForward));
    accounts_[id] = link == nullptr || is_passed_over ? before(id) : of(*link);
    if (link == nullptr || weight_levels_.contains(id) || !is_inexact(step_.values[id].dtype))
      continue;
    latest = {std::max(accounts_[id].level, latest.level * kTolerances.propagation.fading), 0,
              accounts_[id].origin, accounts_[id].follows_masked_rows};
    if (step_.calls[producer].phase == Phase::kForward)
      level_ = std::max(level_, accounts_[id].level);
  }
}

void Accounting::find_scales() {
  using Group = std::tuple<std::string_view, Outcome::Kind, std::string_view>;
  const auto group_of = [&](const Outcome& outcome) -> std::optional<Group> {
    const Call& owner = step_.calls[outcome.state != 0 ? outcome.state : outcome.call];
    if (owner.name == kFollowedGradient && owner.forward == 0)
      return Group{owner.module, Outcome::Kind::kGradient, ""};
    if (!concerns_parameter(owner.kind) || !is_inexact(step_.values[outcome.value()].dtype))
      return std::nullopt;
    return Group{owner.module, outcome.kind,
                 owner.kind == CallKind::kUpdate ? outcome.slot->name : ""};
  };
  std::map<Group, double> largest;
  std::vector<std::pair<ValueId, const double*>> members;
  for (const Outcome& outcome : diff_.target_outcomes) {
    const std::optional<Group> group = group_of(outcome);
    if (!group) continue;
    double& rms = largest[*group];
    // The golden size counts, so that a fault cannot widen its own margin.
    if (const Link* link = diff_.link_of(outcome))
      rms = std::max(rms, diff_.golden.size(link->golden).rms());
    members.emplace_back(outcome.value(), &rms);
  }
  for (const auto& [value, rms] : members)
    least_scales_[value] = kAudit.sibling_share * *rms * std::sqrt(diff_.target.size(value).count);
}

// A module's weights count together: a bias near zero is relatively far off, and matters little.
void Accounting::find_weight_levels() {
  std::unordered_map<std::string_view, std::pair<double, double>> modules;  // Distance, norm.
  std::vector<std::pair<ValueId, std::string_view>> weights;
  for (const Call& call : step_.calls) {
    const Link* link =
        call.kind == CallKind::kParameter && is_initial_state(call) && !call.outputs.empty()
            ? diff_.nearest_link(call.outputs[0].value)
            : nullptr;
    if (link == nullptr) continue;
    auto& [distance, norm] = modules[call.module];
    distance = std::hypot(
        distance, std::max(link->measure.distance, link->measure.likely_distance.value_or(0)));
    norm = std::hypot(norm, link->measure.scale);
    weights.emplace_back(link->target, call.module);
  }
  for (const auto& [value, module] : weights) {
    const auto [distance, norm] = modules[module];
    const double level = weight_levels_[value] =
        norm > 0 ? std::min(distance / norm, kTolerances.propagation.linear_range) : 0;
    level_ = std::max(level_, level);
  }
}

Account Accounting::before(ValueId value) const {
  // Where calls do not correspond, the tokens have shown how far rounding goes.
  Account account{diff_.context.regroups ? diff_.context.token_level.value_or(0) : 0};
  if (const auto unseen = before_unseen_.find(value); unseen != before_unseen_.end())
    account = unseen->second;
  for (const ValueId source : diff_.target.flow.sources(value)) merge(account, accounts_[source]);
  account.stretch = std::min(account.stretch + length_of(step_, value), kAudit.longest_stretch + 1);
  account.follows_masked_rows =
      account.follows_masked_rows || has_masked_rows(step_, step_.values[value].producer);
  return account;
}

Account Accounting::of(const Link& link) const {
  // state_judge.cpp and update_judge.cpp have held weights and updates to what came before them.
  if (const auto weight = weight_levels_.find(link.target);
      weight != weight_levels_.end() && &link == diff_.nearest_link(link.target))
    return {weight->second};
  Account account = before(link.target);
  const double own = error(link);
  if (const auto layer = assessment_.tolerated_results.find(&link);
      layer != assessment_.tolerated_results.end()) {
    account = {};
    for (const Slot* input : tensors_in(step_.calls[layer->second].inputs))
      merge(account, accounts_[input->value]);
    if (account.origin == nullptr && own <= kAudit.meaningful_limit) return {own};
  }
  const bool is_carried = step_.values[link.target].origin == Origin::kExternal &&
                          diff_.golden.carried(link.golden) && diff_.target.carried(link.target) &&
                          least_scales_.contains(link.target);
  if (own <= ceiling(link, account.level) || link.measure.error() <= diff_.noise_limit(link) ||
      is_carried || (account.origin == nullptr && is_within_meaningful_limit(link, account))) {
    // A lower bound from statistics is no level, and neither is a value that is all rounding.
    const double level =
        std::max(own, link.measure.likely_distance.value_or(0) / std::max(scale(link), 1e-300));
    const bool is_level =
        level <= kAudit.meaningful_limit && is_inexact(step_.values[link.target].dtype);
    return {is_level ? level : account.level};
  }
  if (account.origin == nullptr) account.origin = &link;
  account.stretch = 0;
  return account;
}

bool Accounting::is_within_meaningful_limit(const Link& link, const Account& before) const {
  const Assessment::Judged& judged = assessment_.of(diff_, link);
  if (!std::isfinite(judged.first_order) || link.measure.error() > judged.first_order) return false;
  const bool is_small = judged.first_order <= kAudit.meaningful_limit * scale(link);
  if (link.role != Link::Role::kResult) {
    const int stretch = std::max(before.stretch, golden_stretches_[link.golden]);
    return stretch == 0 || (is_small && stretch <= kAudit.longest_stretch);
  }
  // An operator that only moves, adds or scales has an exact limit. Where terms cancel, any other's
  // is large beside the result and proves nothing, but an error of the size that is typical does.
  return is_small || step_.calls[link.call].has(kView) ||
         weighting_of(step_, link.call) == Weighting::kEven ||
         (judged.error_in <= kTolerances.propagation.linear_range &&
          link.measure.error() <= kAudit.typical_margin * judged.typical);
}

double Accounting::scale(ValueId target, const Measure& measure) const {
  const auto least = least_scales_.find(target);
  return std::max(measure.scale, least != least_scales_.end() ? least->second : 0);
}

double Accounting::error_of(ValueId target, const Measure& measure) const {
  return measure.error() == 0 ? 0 : measure.error() / scale(target, measure);
}

double Accounting::error(const Link& link) const { return error_of(link.target, link.measure); }

double Accounting::ceiling(double roundoff, bool is_forward, double level) {
  const double plain = std::min(kAudit.half_digits * std::sqrt(roundoff),
                                is_forward ? kAudit.forward_roundings * roundoff : 1);
  return std::min(std::max(plain, std::min(kAudit.amplification * level, std::sqrt(level))),
                  kAudit.meaningful_limit);
}

double Accounting::ceiling(const Link& link, double level) const {
  if (!is_inexact(step_.values[link.target].dtype)) return 0;
  const Call& call = step_.calls[link.call];
  // Statistics show only the part of an error that lies along the tensor.
  const bool is_partial = link.measure.likely_distance && diff_.target.size(link.target).count >=
                                                              kTolerances.norm_test.fewest_elements;
  return (is_partial ? kTolerances.norm_test.aligned : 1) *
         ceiling(diff_.roundoff(link),
                 call.phase == Phase::kForward || call.kind == CallKind::kBackward, level);
}

}  // namespace numprobe
