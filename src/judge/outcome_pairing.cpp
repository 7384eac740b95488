#include "judge/outcome_pairing.h"

#include <algorithm>
#include <list>
#include <map>

#include "graph/tolerances.h"

namespace numprobe {
namespace {

// Whether state that no recorded call writes is sure to be unchanged.
bool shows_writes(const Graph& step) {
  bool has_operators = false;
  for (CallId id = 1; id < step.call_end(); ++id) {
    if (step.op(id).has(kMayUpdate) || step.calls[id].kind == CallKind::kRegion) return false;
    has_operators = has_operators || step.calls[id].is_operation();
  }
  return has_operators && !step.has_inferred_edges;
}

// What a run leaves of its parameters and buffers.
class FinalState {
 public:
  FinalState(const Graph& step, const std::vector<Outcome>& outcomes, bool is_whole)
      : step_(step), is_whole_(is_whole) {
    for (const Outcome& outcome : outcomes) {
      if (outcome.kind == Outcome::Kind::kFinalState) written.emplace(outcome.state, outcome);
      if (outcome.kind == Outcome::Kind::kUpdate && outcome.slot->name == "param")
        updated_.insert_or_assign({step.calls[outcome.call].module, step.calls[outcome.call].name},
                                  outcome);
    }
  }

  // Nothing if the run does not show it.
  std::optional<Outcome> of(CallId state) {
    const Call& call = step_.calls[state];
    const auto write = written.find(state);
    const auto update = updated_.find({call.module, call.name});
    if (update != updated_.end() &&
        (write == written.end() || write->second.value() < update->second.value()))
      return update->second;
    if (write != written.end()) return write->second;
    if (!shows_writes_) shows_writes_ = is_whole_ && shows_writes(step_);
    if (!*shows_writes_ || call.outputs.empty()) return std::nullopt;
    return Outcome{Outcome::Kind::kFinalState, state, call.outputs.data(), state};
  }

  std::map<CallId, Outcome> written;  // Outside optimizers, by the call that names the state.

 private:
  const Graph& step_;
  bool is_whole_;
  std::optional<bool> shows_writes_;
  std::map<std::pair<std::string_view, std::string_view>, Outcome> updated_;
};

void pair_final_state(const StepDiff& diff, std::vector<OutcomePair>& pairs) {
  FinalState golden(diff.sides.golden, diff.golden_outcomes, diff.context.both_whole);
  FinalState target(diff.sides.target, diff.target_outcomes, diff.context.both_whole);
  for (CallId id = 1; id < diff.sides.target.call_end(); ++id) {
    const CallId partner = diff.pairing.golden_of[id];
    if (partner == 0 || !diff.sides.target.calls[id].is_state() ||
        !(target.written.contains(id) || golden.written.contains(partner)))
      continue;
    const std::optional<Outcome> ours = golden.of(partner);
    const std::optional<Outcome> theirs = target.of(id);
    if (ours && theirs) pairs.push_back({{ours->slot, theirs->slot}, theirs->call});
  }
}

// Those that have no name to go by, and no measure yet. A compiled function may return gradients.
std::list<const Outcome*> unnamed(const std::vector<Outcome>& outcomes, const ErrorTrack& track,
                                  const std::vector<bool>& is_covered) {
  using enum Outcome::Kind;
  std::list<const Outcome*> left;
  for (const Outcome& outcome : outcomes) {
    const bool has_name = outcome.kind != kOutput && outcome.kind != kLoss &&
                          outcome.kind != kWrite && outcome.kind != kLastResult &&
                          outcome.kind != kGradient;
    // A module's output is also looked for if it leads on, for the measure of it says more.
    const bool is_open = outcome.kind == kOutput || !is_covered[outcome.value()];
    if (!has_name && outcome.value() != 0 && is_open && track.size(outcome.value()).is_known)
      left.push_back(&outcome);
  }
  return left;
}

bool follows_update(const Graph& step, const Outcome& outcome) {
  return outcome.kind == Outcome::Kind::kWrite && step.calls[outcome.call].parent == 0 &&
         element_count(step.values[outcome.value()].shape()) > 1 &&
         std::ranges::any_of(std::span(step.calls).first(outcome.call),
                             [](const Call& call) { return call.phase == Phase::kOptimizer; });
}

bool leaves_compiled_code(const Graph& step, const Outcome& outcome) {
  if (outcome.kind == Outcome::Kind::kOutput) return outcome.slot->name == kUnnamed;
  return outcome.kind == Outcome::Kind::kLastResult && is_compiled_region(step, outcome.call);
}

// A compiled function also returns what eager code leaves in objects, as in a KV cache. The other
// run has that among its values, but not among its outcomes. Without its operators it may lack the
// value, and the nearest one is then another stage of the work.
void pair_results_of_regions(const StepDiff& diff, const std::list<const Outcome*>& left,
                             bool are_targets, std::vector<OutcomePair>& pairs) {
  const Graph& own = are_targets ? diff.sides.target : diff.sides.golden;
  const Graph& other = are_targets ? diff.sides.golden : diff.sides.target;
  for (const Outcome* outcome : left) {
    if (!leaves_compiled_code(own, *outcome)) continue;
    const Slot* nearest = nullptr;
    CallId producer = 0;
    double distance = diff.context.both_have_operators ? kTolerances.matching.related_result
                                                       : kTolerances.matching.same_result;
    for (CallId id = 1; id < other.call_end(); ++id) {
      for (const Slot* slot : tensors_in(other.calls[id].outputs)) {
        const Measure measure = are_targets ? estimate(diff.sides, slot->value, outcome->value())
                                            : estimate(diff.sides, outcome->value(), slot->value);
        if (measure.is_known() && measure.relative() < distance)
          std::tie(nearest, producer, distance) = std::tuple(slot, id, measure.relative());
      }
    }
    if (nearest == nullptr) continue;
    pairs.push_back(are_targets ? OutcomePair{{nearest, outcome->slot}, outcome->call}
                                : OutcomePair{{outcome->slot, nearest}, producer});
  }
}

void pair_unnamed(const StepDiff& diff, std::vector<OutcomePair>& pairs) {
  constexpr size_t kLookahead = 32;
  const std::vector<bool> golden_covered = diff.covered_in_golden();
  const std::vector<bool> target_covered = diff.covered_in_target();
  std::list<const Outcome*> goldens = unnamed(diff.golden_outcomes, diff.golden, golden_covered);
  std::list<const Outcome*> targets = unnamed(diff.target_outcomes, diff.target, target_covered);
  goldens.remove_if([&](const Outcome* one) { return diff.golden_link(one->value()) != nullptr; });
  targets.remove_if([&](const Outcome* one) { return diff.target_link(one->value()) != nullptr; });
  // Of other batches, only what follows from the updates corresponds, as an average of weights
  // does.
  if (diff.pairing.resized_target != 0 || diff.context.regroups) {
    goldens.remove_if([&](const Outcome* one) { return !follows_update(diff.sides.golden, *one); });
    targets.remove_if([&](const Outcome* one) { return !follows_update(diff.sides.target, *one); });
  }
  const Tolerances::Matching& near = kTolerances.matching;
  for (const double tolerance :
       {near.same_result, near.near_result, near.related_result, HUGE_VAL}) {
    targets.remove_if([&](const Outcome* target) {
      auto golden = goldens.begin();
      for (size_t tried = 0; golden != goldens.end() && tried < kLookahead; ++golden, ++tried) {
        const Measure measure = estimate(diff.sides, (*golden)->value(), target->value());
        // What leads on may be any stage of the work, so only its values can show a partner.
        const bool leads_on = golden_covered[(*golden)->value()] || target_covered[target->value()];
        const bool are_gradients =
            target->kind == Outcome::Kind::kGradient && (*golden)->kind == target->kind;
        if (!measure.is_known() || (are_gradients && tolerance > near.related_result) ||
            measure.relative() > (leads_on ? near.same_result : tolerance))
          continue;
        pairs.push_back({{(*golden)->slot, target->slot}, target->call});
        goldens.erase(golden);
        return true;
      }
      return false;
    });
  }
  pair_results_of_regions(diff, targets, true, pairs);
  pair_results_of_regions(diff, goldens, false, pairs);
}

// Runs that each read as many numbers should read the same ones, wherever they do.
void pair_reads(const StepDiff& diff, std::vector<OutcomePair>& pairs) {
  const auto reads_in = [](const std::vector<Outcome>& outcomes) {
    std::list<const Outcome*> reads;
    for (const Outcome& outcome : outcomes) {
      if (outcome.kind == Outcome::Kind::kRead) reads.push_back(&outcome);
    }
    return reads;
  };
  std::list<const Outcome*> goldens = reads_in(diff.golden_outcomes);
  std::list<const Outcome*> targets = reads_in(diff.target_outcomes);
  if (goldens.size() != targets.size()) return;
  targets.remove_if([&](const Outcome* target) {
    const Link* link = diff.nearest_link(target->value());
    const auto same = std::ranges::find_if(goldens, [&](const Outcome* golden) {
      return diff.pairing.golden_of[target->call] == golden->call ||
             (link != nullptr && link->golden == golden->value());
    });
    if (same == goldens.end()) return false;
    goldens.erase(same);
    return true;
  });
  // Those that have no measure yet are last results too.
  for (auto golden = goldens.begin(); const Outcome* target : targets) {
    if (diff.target_link(target->value()) != nullptr &&
        diff.golden_link((*golden)->value()) != nullptr)
      pairs.push_back({{(*golden)->slot, target->slot}, target->call});
    ++golden;
  }
}

}  // namespace

std::vector<OutcomePair> pair_remaining_outcomes(const StepDiff& diff) {
  std::vector<OutcomePair> pairs;
  // Ranks that split the work differently have other parts of it, and other batches other results.
  if (diff.context.layouts_differ) return pairs;
  pair_final_state(diff, pairs);
  const bool has_edges =
      !diff.sides.golden.has_inferred_edges && !diff.sides.target.has_inferred_edges;
  if (diff.context.both_whole && has_edges) pair_unnamed(diff, pairs);
  if (diff.context.both_whole && diff.pairing.resized_target == 0 && !diff.context.regroups)
    pair_reads(diff, pairs);
  return pairs;
}

}  // namespace numprobe
