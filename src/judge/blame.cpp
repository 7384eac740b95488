#include "judge/blame.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "graph/tolerances.h"
#include "judge/masked_rows.h"
#include "judge/scopes.h"

namespace numprobe {
namespace {

bool is_structural(Cause cause) {
  return cause != Cause::kNumerics && cause != Cause::kWeight && cause != Cause::kUpdate &&
         cause != Cause::kPrecision && cause != Cause::kNonFinite;
}

// Follows an error forward to see whether it reaches a result before something cancels it.
class Persistence {
 public:
  explicit Persistence(const StepDiff& diff)
      : diff_(diff), step_(diff.sides.target), wrong_(diff.find_wrong()) {
    for (CallId id = 1; id < step_.call_end(); ++id) {
      const Call& call = step_.calls[id];
      const bool returns_parts = call.kind == CallKind::kModule && diff.context.layouts_differ;
      if (diff.pairing.golden_of[id] == 0 || call.is_operation() || call.is_state() ||
          returns_parts)
        continue;
      for (const SlotPair output : paired_outputs(diff.sides, diff.partner_of(id), call)) {
        if (!may_be_other_stage(id, output))
          results_.emplace(output.target->value, diff.link_of(output));
      }
    }
    for (const Outcome& outcome : diff.target_outcomes) {
      if (outcome.kind == Outcome::Kind::kReplaced)
        results_.emplace(outcome.value(), diff.nearest_link(outcome.value()));
    }
  }

  [[nodiscard]] bool persists(const Link& link) const {
    constexpr size_t kMostValues = 1024;
    // An error that was found with little margin counts as long as it keeps its size.
    const bool is_gross = link.measure.specials_differ || !link.measure.is_known();
    const double faded = is_gross ? 1 : link.measure.relative() * kTolerances.blame.cancelled;
    const auto is_correct = [&](ValueId id) {
      const Link* nearest = diff_.nearest_link(id);
      return nearest != nullptr && nearest != &link && !wrong_[id] &&
             nearest->measure.relative() < faded;
    };
    bool is_cancelled_somewhere = false;
    std::vector<ValueId> pending{link.target};
    std::unordered_set<ValueId> seen{link.target};
    while (!pending.empty()) {
      const ValueId id = pending.back();
      pending.pop_back();
      if (is_returned_as(id, link) && link.measure.is_known()) return true;
      if (is_correct(id)) {
        // A value that is correct but went to the wrong call shows its error in that call's
        // outputs.
        if (id != link.target || diff_.target_link(id) == &link) {
          is_cancelled_somewhere = true;
          continue;
        }
      } else if (is_result(id, link) || seen.size() > kMostValues) {
        return true;
      }
      for (const ValueId product : diff_.target.flow.products(id)) {
        if (seen.insert(product).second) pending.push_back(product);
      }
    }
    return !is_cancelled_somewhere &&
           (link.measure.is_known() || link.role == Link::Role::kArrival) &&
           !is_by_product(link.target);
  }

 private:
  // A compiler may have moved work across a boundary that it shows only by metadata. The two values
  // are then far apart, and what follows decides. An error that came in as well is not of this
  // kind.
  [[nodiscard]] bool may_be_other_stage(CallId module, SlotPair output) const {
    const auto error_of = [&](SlotPair slots) {
      const Link* link = diff_.link_of(slots);
      return link != nullptr && link->measure.is_known() ? link->measure.relative() : 0;
    };
    const double error = error_of(output);
    const auto came_in = [&](SlotPair input) {
      return error_of(input) > kTolerances.blame.cancelled * error;
    };
    return (output.golden->name == kUnnamed || output.target->name == kUnnamed) &&
           error > kTolerances.matching.near_result &&
           !diff_.target.flow.products(output.target->value).empty() &&
           std::ranges::none_of(
               paired_inputs(diff_.sides, diff_.partner_of(module), step_.calls[module]), came_in);
  }

  [[nodiscard]] bool is_returned_as(ValueId id, const Link& link) const {
    const auto [first, last] = results_.equal_range(id);
    return std::any_of(first, last, [&](const auto& result) { return result.second == &link; });
  }

  // Such as the row sums that attention keeps for its backward.
  [[nodiscard]] bool is_by_product(ValueId id) const {
    const Call& producer = step_.calls[step_.values[id].producer];
    return step_.values[id].producer != 0 && producer.is_operation() &&
           producer.outputs[0].value != id;
  }

  [[nodiscard]] bool is_result(ValueId id, const Link& link) const {
    const bool is_measured = diff_.target_link(id) != nullptr;
    // A module may return another shape than its counterpart, if the modules after it expect that.
    const bool is_handed_on =
        link.role == Link::Role::kArrival && !diff_.target.flow.products(id).empty();
    if (results_.contains(id)) return is_measured || (!link.measure.is_known() && !is_handed_on);
    // What nothing uses is the user's result.
    return is_measured && diff_.target.flow.products(id).empty() && !is_by_product(id);
  }

  const StepDiff& diff_;
  const Graph& step_;
  std::vector<bool> wrong_;
  std::unordered_multimap<ValueId, const Link*> results_;
};

// Once a module has used indices that it chose differently in the two runs, the shapes, scalars and
// even the calls that follow in it depend on them, often through Python numbers that no edge shows.
class Rerouting {
 public:
  explicit Rerouting(const StepDiff& diff) : step_(diff.sides.target) {
    while (first_unpaired_draw_ < step_.call_end() &&
           !(step_.calls[first_unpaired_draw_].has(kRandom) &&
             diff.pairing.golden_of[first_unpaired_draw_] == 0))
      ++first_unpaired_draw_;
    const ErrorTrack& track = diff.target;
    std::vector<bool> is_chosen(step_.values.size());
    const std::vector<bool> may_be_rounding = find_rounding(diff);
    for (ValueId id = 1; id < step_.values.size(); ++id) {
      const bool follows_choice = std::ranges::any_of(
          track.flow.sources(id), [&](ValueId source) { return is_chosen[source]; });
      const CallId producer = step_.values[id].producer;
      if (follows_choice && step_.calls[producer].phase == Phase::kForward) {
        if (const CallId module = step_.enclosing(producer, CallKind::kModule))
          first_use_.emplace(module, producer);
      }
      if (is_inexact(step_.values[id].dtype) || track.error(id) == 0) continue;
      is_chosen[id] =
          follows_choice || std::ranges::any_of(track.flow.sources(id), [&](ValueId source) {
            return may_be_rounding[source] && track.error(source) > 0;
          });
    }
  }

  // Whether a module lies in one that has used other indices, and so may not have been called.
  [[nodiscard]] bool covers(std::string_view module) const {
    const std::vector<std::string_view> paths = paths_around(module);
    return std::ranges::any_of(first_use_, [&](const auto& use) {
      const Call& user = step_.calls[use.first];
      return std::ranges::count(paths, user.module) > 0 && user.module != module;
    });
  }

  [[nodiscard]] bool excuses(const Suspect& suspect, const Graph& golden) const {
    // A draw of another size moves the generator for all that follows.
    if (suspect.cause == Cause::kRandom)
      return !first_use_.empty() && first_unpaired_draw_ < suspect.call;
    if (!is_inside(suspect.link->call) && !is_inside(suspect.call)) return false;
    const Call& call =
        suspect.call != 0 ? step_.calls[suspect.call] : golden.calls[suspect.golden_call];
    const bool is_one_operator = suspect.golden_work.size() + suspect.target_work.size() == 1;
    switch (suspect.cause) {
      case Cause::kExtraWork:
      case Cause::kMissingWork:
        return call.has(kView) || !is_one_operator;
      case Cause::kArgument:
        return std::ranges::all_of(suspect.scalars, [](SlotPair pair) {
          return std::holds_alternative<int64_t>(*pair.target->scalar) ||
                 std::holds_alternative<Dims>(*pair.target->scalar);
        });
      default:
        return is_structural(suspect.cause);
    }
  }

 private:
  // The values whose error could flip a choice on a tie. One that is made of sizes and constants
  // alone, such as a mask, has not met the rounding of the data.
  static std::vector<bool> find_rounding(const StepDiff& diff) {
    const Graph& step = diff.sides.target;
    std::vector<bool> has_data(step.values.size());
    std::vector<bool> rounds(step.values.size());
    for (ValueId id = 1; id < step.values.size(); ++id) {
      const Value& value = step.values[id];
      const auto sources = diff.target.flow.sources(id);
      const bool is_given =
          value.producer == 0 && sources.empty() && value.origin != Origin::kUninitialized;
      has_data[id] = (is_given && is_inexact(value.dtype)) || is_unseen(step, id) ||
                     step.calls[value.producer].has(kRandom) ||
                     std::ranges::any_of(sources, [&](ValueId source) { return has_data[source]; });
      rounds[id] = has_data[id] && is_inexact(value.dtype);
    }
    return rounds;
  }

  [[nodiscard]] bool is_inside(CallId call) const {
    const CallId forward = forward_of(step_, call);
    for (CallId scope = forward; scope != 0; scope = step_.calls[scope].parent) {
      const auto found = first_use_.find(scope);
      if (found != first_use_.end() && (found->second <= forward || scope == forward)) return true;
    }
    return false;
  }

  const Graph& step_;
  std::unordered_map<CallId, CallId> first_use_;
  CallId first_unpaired_draw_ = 1;
};

class BlameResolver {
 public:
  explicit BlameResolver(const StepDiff& diff)
      : diff_(diff), step_(diff.sides.target), rerouting_(diff), downstream_(step_.values.size()) {
    ValueId latest = 0;
    for (const Call& call : step_.calls) {
      for (const Slot& input : call.inputs) latest = std::max(latest, input.value);
      moments_.push_back(latest);
      for (const Slot& output : call.outputs)
        latest = std::max(latest, call.is_operation() ? output.value : 0);
      if (call.kind == CallKind::kCollective) collective_moments_.push_back(latest);
    }
  }

  Blame resolve(const Assessment& assessment, const Audit& audit) {
    std::vector<Blame::Culprit> candidates;
    for (const std::vector<Suspect>* suspects : {&assessment.suspects, &audit.suspects}) {
      for (const Suspect& suspect : *suspects) {
        const ValueId moment = moment_of(suspect);
        const auto before =
            std::ranges::lower_bound(collective_moments_, moment) - collective_moments_.begin();
        candidates.push_back({&suspect, 0, before, moment});
      }
    }
    // A weight comes before the operator that first uses it.
    std::ranges::stable_sort(candidates, {}, [](const Blame::Culprit& one) {
      return std::pair(one.moment, one.suspect->cause != Cause::kWeight);
    });
    Blame blame;
    for (Blame::Culprit& culprit : candidates) {
      if (!is_at_fault(*culprit.suspect)) continue;
      culprit.victims = mark_downstream(*culprit.suspect);
      (is_substituted(*culprit.suspect) ? blame.substituted : blame.culprits).push_back(culprit);
    }
    if (!blame.substituted.empty()) blame.excused = downstream_;
    for (const Link& link : diff_.links()) {
      if (is_tie(link)) blame.ties.push_back(link.call);
    }
    blame.downstream = downstream_;
    blame.unexplained = audit.unexplained;
    return blame;
  }

 private:
  [[nodiscard]] ValueId moment_of(const Suspect& suspect) const {
    if (suspect.link == nullptr) return static_cast<ValueId>(step_.values.size());
    if (suspect.cause != Cause::kWeight)
      return std::max(suspect.link->target, moments_[suspect.link->call]);
    const CallId use = first_use_of_state(diff_, suspect.call);
    return use == suspect.call ? static_cast<ValueId>(step_.values.size()) : moments_[use];
  }

  [[nodiscard]] std::string module_of(const Suspect& suspect) const {
    if (suspect.call != 0) return std::string(step_.calls[suspect.call].module);
    return diff_.pairing.names.to_target(diff_.sides.golden.calls[suspect.golden_call].module);
  }

  [[nodiscard]] bool is_substituted(const Suspect& suspect) const {
    if (diff_.context.substitutes.empty()) return false;
    if (suspect.call != 0) return substituted_[suspect.call];
    const Graph& golden = diff_.sides.golden;
    CallId module = golden.enclosing(forward_of(golden, suspect.golden_call), CallKind::kModule);
    while (module != 0 && diff_.pairing.target_of[module] == 0)
      module = golden.calls[module].parent;
    if (module != 0) return substituted_[diff_.pairing.target_of[module]];
    // A parameter or a gradient that only the golden run has.
    const std::string path = module_of(suspect);
    for (CallId id = 1; id < step_.call_end(); ++id) {
      if (step_.calls[id].kind == CallKind::kModule && step_.calls[id].module == path)
        return substituted_[id];
    }
    return false;
  }

  bool is_at_fault(const Suspect& suspect) {
    if (is_tolerated(suspect)) return false;
    if (suspect.link == nullptr) {
      // Numbers and text have no edges, so any earlier culprit may have caused them.
      if (suspect.is_confirmed) return blamed_calls_.empty();
      const std::string module = module_of(suspect);
      return !rerouting_.covers(module) && !blamed_modules_.contains(module);
    }
    if (suspect.cause == Cause::kWeight && !suspect.must_persist && !suspect.is_confirmed)
      return true;
    const CallId place = suspect.call != 0 ? suspect.call : suspect.link->call;
    if (blamed_calls_.contains(place)) return false;
    // An expert that got other tokens may be off by any amount, so no outcome confirms it.
    if (rerouting_.excuses(suspect, diff_.sides.golden) ||
        (!suspect.is_confirmed && follows_masked_rows(suspect)))
      return false;
    const bool is_reached =
        downstream_[suspect.link->target] ||
        std::ranges::any_of(step_.calls[suspect.link->call].inputs, [&](const Slot& input) {
          return suspect.cause == Cause::kWiring && downstream_[input.value];
        });
    // Replacements end an error, so in a followed run no culprit stands for later ones.
    if (suspect.is_confirmed)
      return blamed_calls_.empty() || (diff_.context.is_followed && !is_reached &&
                                       !blamed_modules_.contains(module_of(suspect)));
    if (is_reached && !is_independent(suspect, place)) return false;
    if (!suspect.must_persist || (suspect.link->is_outcome && suspect.link->measure.is_known() &&
                                  !diff_.context.layouts_differ))
      return true;
    if (!persistence_) persistence_.emplace(diff_);
    return persistence_->persists(*suspect.link);
  }

  // Another argument or other weights may be just how the expected difference comes about.
  [[nodiscard]] bool is_tolerated(const Suspect& suspect) const {
    const Link* link = suspect.link;
    return link != nullptr && link->measure.is_known() && diff_.tolerated(*link) > 0 &&
           link->measure.error() <= std::max(suspect.limit, diff_.noise_limit(*link));
  }

  // Two kernels, or a kernel and the formula, need not agree on such rows.
  [[nodiscard]] bool follows_masked_rows(const Suspect& suspect) const {
    const auto any_in = [](const Graph& step, const std::vector<CallId>& work) {
      return std::ranges::any_of(work, [&](CallId id) { return has_masked_rows(step, id); });
    };
    return suspect.cause == Cause::kOtherWork &&
           (any_in(step_, suspect.target_work) || any_in(diff_.sides.golden, suspect.golden_work));
  }

  // Whether a suspect that an earlier culprit's error reaches has a fault of its own. That error is
  // not spread as rounding is, so the error model needs a wide margin here.
  [[nodiscard]] bool is_independent(const Suspect& suspect, CallId place) const {
    if (diff_.context.exact) return false;
    const Call& call = step_.calls[place];
    const bool repeats_forward = call.phase == Phase::kBackward || call.has(kRecomputed);
    const bool shares_module = blamed_modules_.contains(module_of(suspect));
    if (repeats_forward && shares_module) return false;
    if (is_stated_difference(suspect)) return true;
    if (is_structural(suspect.cause) &&
        (shares_module || suspect.error_in > kTolerances.blame.unrelated_inputs))
      return false;
    return suspect.link->measure.error() > kTolerances.blame.independent_margin * suspect.limit &&
           suspect.cause != Cause::kShape;
  }

  // Marks all that the culprit's error reaches, and returns how many calls that adds.
  int64_t mark_downstream(const Suspect& suspect) {
    if (suspect.link == nullptr) return 0;
    const CallId place = suspect.call != 0 ? suspect.call : suspect.link->call;
    blamed_calls_.insert(place);
    if (suspect.cause != Cause::kWeight) blamed_modules_.insert(module_of(suspect));
    std::unordered_set<CallId> victims;
    std::vector<ValueId> pending{suspect.link->target};
    downstream_[suspect.link->target] = true;
    // A view that is reshaped back is its base again, so the flow may go on from there.
    if (const Value& value = step_.values[suspect.link->target];
        value.relation == Relation::kReshaped)
      pending.push_back(value.base);
    // Inferred edges are too few to say that a later value is out of reach.
    if (step_.has_inferred_edges) {
      for (ValueId id = suspect.link->target; id < step_.values.size(); ++id) {
        const Value& value = step_.values[id];
        const bool lacks_edges = value.origin == Origin::kUnseen ||
                                 step_.calls[value.producer].kind == CallKind::kGradient;
        if (!lacks_edges || downstream_[id]) continue;
        downstream_[id] = true;
        pending.push_back(id);
      }
    }
    while (!pending.empty()) {
      const ValueId id = pending.back();
      pending.pop_back();
      for (const ValueId product : diff_.target.flow.products(id)) {
        if (downstream_[product]) continue;
        downstream_[product] = true;
        pending.push_back(product);
        if (step_.values[product].producer != 0) victims.insert(step_.values[product].producer);
      }
    }
    return std::ssize(victims);
  }

  [[nodiscard]] bool is_tie(const Link& link) const {
    if (link.role != Link::Role::kResult || link.measure.error() == 0 || downstream_[link.target] ||
        is_inexact(step_.values[link.target].dtype) ||
        diff_.target.flow.products(link.target).empty()) {
      return false;
    }
    const auto sources = diff_.target.flow.sources(link.target);
    return !sources.empty() && std::ranges::all_of(sources, [&](ValueId source) {
      return is_inexact(step_.values[source].dtype);
    });
  }

  const StepDiff& diff_;
  const Graph& step_;
  std::vector<bool> substituted_ = calls_within(step_, diff_.context.substitutes);
  Rerouting rerouting_;
  std::optional<Persistence> persistence_;
  std::vector<ValueId> moments_;  // For each call, the newest value when it began.
  std::vector<ValueId> collective_moments_;
  std::vector<bool> downstream_;
  std::unordered_set<CallId> blamed_calls_;
  std::unordered_set<std::string> blamed_modules_;
};

}  // namespace

bool is_stated_difference(const Suspect& suspect) {
  const bool is_stated = suspect.cause == Cause::kArgument || suspect.cause == Cause::kWeight;
  return suspect.link == nullptr || (is_stated && !suspect.must_persist);
}

CallId first_use_of_state(const StepDiff& diff, CallId state) {
  const Graph& step = diff.sides.target;
  const Call& call = step.calls[state];
  const CallId use = diff.target.flow.first_use(call.outputs[0].value);
  if (use != 0 && step.calls[use].phase == Phase::kForward) return use;
  for (CallId id = state; id < step.call_end(); ++id) {
    if (step.calls[id].kind == CallKind::kModule && step.calls[id].module == call.module) return id;
  }
  return use != 0 ? use : state;
}

Blame resolve_blame(const StepDiff& diff, const Assessment& assessment, const Audit& audit) {
  return BlameResolver(diff).resolve(assessment, audit);
}

}  // namespace numprobe
