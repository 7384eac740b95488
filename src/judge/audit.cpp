#include "judge/audit.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <unordered_set>

#include "graph/synonyms.h"
#include "graph/tolerances.h"
#include "judge/accounting.h"
#include "judge/doubts.h"
#include "judge/host_numbers.h"
#include "judge/scopes.h"
#include "trace/following.h"

namespace numprobe {
namespace {

class Auditor {
 public:
  Auditor(const StepDiff& diff, const Assessment& assessment, const std::vector<bool>& excused)
      : diff_(diff),
        assessment_(assessment),
        excused_(excused),
        step_(diff.sides.target),
        accounting_(diff, assessment),
        golden_covered_(diff.covered_in_golden()),
        target_covered_(diff.covered_in_target()) {}

  Audit audit() && {
    for (const Call& call : step_.calls) {
      if (is_replacement(call) && !call.inputs.empty()) replaced_.insert(call.inputs[0].value);
    }
    audit_packed_gradients();
    for (const Outcome& outcome : diff_.target_outcomes) {
      const Link* link = diff_.link_of(outcome);
      // One run may log what the other does not.
      if ((outcome.kind == kRead && link == nullptr) || is_excused(outcome)) continue;
      if (link == nullptr || !link->measure.is_known()) link = diff_.nearest_link(outcome.value());
      if (outcome.value() == 0) {
        audit_number(outcome);
      } else if (link != nullptr) {
        audit_measured(outcome, *link);
      } else if (!diff_.context.golden_is_split || diff_.pairing.golden_of[outcome.call] != 0) {
        audit_unmeasured(outcome, diff_.target);
      }
    }
    // Another rank of the run that is split may hold what this one lacks.
    for (const Outcome& outcome : diff_.golden_outcomes) {
      if ((!diff_.context.layouts_differ || diff_.context.golden_is_split) &&
          outcome.kind != kRead && diff_.golden_link(outcome.value()) == nullptr)
        audit_unmeasured(outcome, diff_.golden);
    }
    audit_golden_results();
    audit_pools();
    if (largest_ != nullptr) audit_.largest = audited(step_, *largest_, largest_error_);
    audit_.unexplained.resize(step_.values.size());
    for (ValueId id = 1; id < step_.values.size(); ++id)
      audit_.unexplained[id] = !accounting_.is_accounted(id);
    return std::move(audit_);
  }

 private:
  using enum Outcome::Kind;

  // The unmeasured gradients below one module, in each run.
  struct Pool {
    std::array<Magnitude, 2> sizes;
    std::array<const Outcome*, 2> first{};
    double roundoff = 0;
  };

  [[nodiscard]] bool is_excused(const Outcome& outcome) const {
    const ValueId value = outcome.value();
    const CallId owner = outcome.state != 0 ? outcome.state : outcome.call;
    if (!excused_.empty()) {
      return (substituted_[owner] && concerns_parameter(step_.calls[owner].kind)) ||
             (excused_[value] && replaced_.contains(value));
    }
    // A followed step goes on from the golden state, whatever earlier free steps have left.
    return outcome.kind == kInitialState && replaced_.contains(value) && step_.number > 0 &&
           diff_.context.target.carried->empty();
  }

  void accept(const Outcome& outcome, double error) {
    if (largest_ == nullptr || error > largest_error_)
      std::tie(largest_, largest_error_) = std::pair(&outcome, error);
  }

  void doubt(const auto& explain) {
    if (!audit_.unaccounted) audit_.unaccounted = explain();
  }

  void audit_measured(const Outcome& outcome, const Link& link) {
    const Call& call = step_.calls[outcome.call];
    // An optimizer's own state may be kept in any form. The update that it leads to is what counts.
    if (call.kind == CallKind::kUpdate && outcome.slot->name != "param" &&
        (outcome.kind == kUpdate ||
         find_slot_like(diff_.partner_of(outcome.call).inputs, *outcome.slot) != link.golden))
      return;
    // Where ranks split a layer, a value that leads on may be only a term of the golden one.
    const bool is_part =
        diff_.context.layouts_differ && !concerns_parameter(call.kind) && outcome.kind != kSaved &&
        (outcome.kind != kOutput || !diff_.target.flow.products(link.target).empty());
    if (is_part) return;
    const Account account = accounting_.of(link);
    const double error = accounting_.error(link);
    if (diff_.context.is_followed) audit_.errors.emplace_back(&outcome, error);
    if (account.origin == nullptr || (outcome.kind == kUpdate && is_update_judged(link)) ||
        diff_.context.exact) {
      // What is left of terms that cancel has their error, and no size of its own.
      return accept(outcome, error <= kTolerances.audit.meaningful_limit ? error : account.level);
    }
    if (is_padding(outcome, account) ||
        (outcome.kind == kOutput && is_left_to_tokens(outcome, step_)))
      return;
    refuse(outcome, link, account);
  }

  // For an error that is not accounted for.
  void refuse(const Outcome& outcome, const Link& link, const Account& account) {
    doubt([&] {
      return doubt_of_error(diff_, assessment_, outcome, accounting_.error(link), *account.origin,
                            account.follows_masked_rows);
    });
    if (!account.follows_masked_rows) confirm(link, *account.origin);
  }

  static ValueId find_slot_like(const std::vector<Slot>& slots, const Slot& like) {
    const auto found = std::ranges::find(slots, common_argument(like.name), [](const Slot& slot) {
      return common_argument(slot.name);
    });
    return found != slots.end() ? found->value : 0;
  }

  // Its gradient is an outcome of its own, so an update has only to follow from it.
  [[nodiscard]] bool is_update_judged(const Link& link) const {
    return link.role != Link::Role::kArrival && !link.measure.likely_distance &&
           !link.measure.specials_differ;
  }

  // The audit of tokens covers a model's rows. Where batches differ, so do caches and the work of
  // sampling, by right.
  [[nodiscard]] bool is_left_to_tokens(const Outcome& outcome, const Graph& step) const {
    const Value& value = step.values[outcome.value()];
    if (!diff_.context.token_level) return false;
    if (!diff_.context.regroups) return outcome.kind == kOutput && value.rows->data != nullptr;
    const bool is_loss = is_inexact(value.dtype) && value.shape().empty();
    return (outcome.kind == kOutput && !is_loss) || outcome.kind == kWrite ||
           outcome.kind == kLastResult;
  }

  // A model's output at fully masked positions is arbitrary. A loss that agrees shows that nothing
  // else in it differs.
  [[nodiscard]] bool is_padding(const Outcome& outcome, const Account& account) const {
    if (outcome.kind != kOutput || !account.follows_masked_rows) return false;
    std::vector<bool> follows(step_.values.size());
    follows[outcome.value()] = follows[step_.values[outcome.value()].base] = true;
    for (ValueId id = 1; id < follows.size(); ++id)
      follows[id] =
          follows[id] || std::ranges::any_of(diff_.target.flow.sources(id), [&](ValueId source) {
            return source != 0 && follows[source];
          });
    return std::ranges::any_of(diff_.target_outcomes, [&](const Outcome& loss) {
      return &loss != &outcome && loss.value() != 0 && follows[loss.value()] &&
             step_.item(loss.value()) && diff_.nearest_link(loss.value()) != nullptr &&
             accounting_.is_accounted(loss.value());
    });
  }

  // A result of the golden run must agree with its counterpart, even if the target goes on with
  // that and so has it not among its outcomes.
  void audit_golden_results() {
    if (diff_.context.exact) return;
    std::unordered_set<const Link*> audited;
    for (const Outcome& outcome : diff_.target_outcomes) audited.insert(diff_.link_of(outcome));
    for (const Outcome& golden : diff_.golden_outcomes) {
      const Link* link = diff_.golden_link(golden.value());
      if ((golden.kind != kOutput && golden.kind != kLastResult) || link == nullptr ||
          !link->is_outcome || audited.contains(link))
        continue;
      const Account account = accounting_.of(*link);
      if (account.origin != nullptr) refuse({kLastResult, link->call, link->slot}, *link, account);
    }
  }

  // Whether no rounding that began at `level` can give the link's error.
  [[nodiscard]] bool is_far(const Link& link, double level) const {
    const Tolerances::Audit& audit = kTolerances.audit;
    const Magnitude& golden = diff_.golden.size(link.golden);
    const double ceiling = Accounting::ceiling(diff_.roundoff(link), false, level);
    // Ties may flip any share of a few indices in 16 bits, but only a rare one in float32.
    if (!is_inexact(step_.values[link.target].dtype))
      return audit.far * ceiling < audit.unrelated && link.measure.relative() > audit.far * ceiling;
    const double error = accounting_.error(link);
    if (error > audit.far * accounting_.ceiling(link, level)) return true;
    const double ratio = diff_.target.size(link.target).norm / golden.norm;
    return error > audit.unrelated && golden.count >= kTolerances.norm_test.fewest_elements &&
           level <= Accounting::ceiling(diff_.roundoff(link), false, 0) &&
           (step_.calls[link.call].phase == Phase::kForward || ratio > audit.other_norm ||
            ratio < 1 / audit.other_norm);
  }

  // An origin that could not be judged, as after a tie, leaves the verdict open.
  void confirm(const Link& outcome, const Link& origin) {
    if (std::ranges::count(audit_.suspects, &origin, &Suspect::link) > 0) return;
    const double level = accounting_.before(origin.target).level;
    if (!is_far(outcome, level)) return;
    const auto known = std::ranges::find(assessment_.suspects, &origin, &Suspect::link);
    if (known != assessment_.suspects.end()) {
      audit_.suspects.push_back(*known);
    } else if (origin.role != Link::Role::kResult && is_far(origin, level) &&
               !follows_unknown_steps(origin)) {
      audit_.suspects.push_back(suspect_at(origin, level));
    } else {
      return;
    }
    audit_.suspects.back().is_confirmed = true;
  }

  // State may have drifted with the weights, in steps that were not compared.
  [[nodiscard]] bool follows_unknown_steps(const Link& origin) const {
    return step_.values[origin.target].origin == Origin::kExternal &&
           assessment_.unexplained_drift > 0;
  }

  [[nodiscard]] Suspect suspect_at(const Link& origin, double level) const {
    const double limit = accounting_.ceiling(origin, level) * origin.measure.scale;
    const Call& call = step_.calls[origin.call];
    if (origin.role != Link::Role::kState &&
        !(call.kind == CallKind::kUpdate && origin.slot->name.starts_with("state")))
      return suspect_arrival(diff_, origin, level, limit);
    Suspect suspect;
    suspect.cause = call.is_state() ? Cause::kWeight : Cause::kUpdate;
    suspect.call = origin.call;
    suspect.link = &origin;
    suspect.limit = limit;
    return suspect;
  }

  // A number or text that a model returns or that the user saves.
  void audit_number(const Outcome& outcome) {
    if (outcome.kind != kOutput && outcome.kind != kSaved) return;
    const Slot* partner = partner_of_number(outcome);
    const Scalar& own = outcome.slot->scalar;
    if (partner == nullptr) return audit_unmeasured(outcome, diff_.target);
    const std::optional<double> golden =
        partner->value != 0 ? diff_.sides.golden.item(partner->value) : as_number(partner->scalar);
    const std::optional<double> target = as_number(own);
    compared_numbers_.push_back(partner);
    if (partner->value == 0 && to_string(partner->scalar) == to_string(own))
      return accept(outcome, 0);
    audit_.numbers_differ = true;
    const bool is_real =
        golden && target &&
        (std::holds_alternative<double>(own) || !std::holds_alternative<int64_t>(*partner->scalar));
    const double error =
        is_real ? std::abs(*golden - *target) / std::abs(*golden != 0 ? *golden : *target)
                : HUGE_VAL;
    const double ceiling =
        diff_.context.exact ? 0 : Accounting::ceiling(step_roundoff(), true, accounting_.level());
    if (error <= ceiling && !(is_real && is_constant(*golden, error)))
      return accept(outcome, error);
    doubt([&] { return doubt_of_number(diff_, outcome, *partner, error); });
    // Counts and text may follow from a choice that flipped on a tie.
    const bool may_be_flip =
        !is_real && kTolerances.audit.far * ceiling > kTolerances.audit.unrelated;
    if (may_be_flip ||
        error <= std::min(kTolerances.audit.far * ceiling, kTolerances.audit.unrelated))
      return;
    Suspect& suspect = audit_.suspects.emplace_back();
    suspect.cause = Cause::kUnseen;
    suspect.call = outcome.call;
    suspect.scalars = {{partner, outcome.slot}};
    suspect.is_confirmed = true;
  }

  // A number such as 0.1 that no tensor of the step holds has not met the tensors' rounding.
  [[nodiscard]] bool is_constant(double number, double error) const {
    const Graph& golden = diff_.sides.golden;
    if (error <= Accounting::ceiling(info(DType::kFloat32).roundoff, true, 0) ||
        !looks_typed(number))
      return false;
    for (ValueId id = 1; id < golden.values.size(); ++id) {
      if (golden.values[id].producer != 0 &&
          std::abs(golden.item(id).value_or(HUGE_VAL) - number) <= error * std::abs(number))
        return false;
    }
    return true;
  }

  [[nodiscard]] const Slot* partner_of_number(const Outcome& outcome) const {
    if (diff_.pairing.golden_of[outcome.call] == 0) return nullptr;
    const std::vector<Slot>& goldens = diff_.partner_of(outcome.call).outputs;
    const Slot* same = find_slot(goldens, outcome.slot->name, outcome.slot->index);
    const std::vector<Slot>& targets = step_.calls[outcome.call].outputs;
    return same != nullptr || goldens.size() != targets.size()
               ? same
               : &goldens[static_cast<size_t>(outcome.slot - targets.data())];
  }

  [[nodiscard]] double step_roundoff() const {
    double roundoff = info(DType::kFloat32).roundoff;
    for (const ErrorTrack* track : {&diff_.golden, &diff_.target}) {
      for (ValueId id = 1; id < track->step.values.size(); ++id)
        roundoff = std::max(roundoff, track->roundoff(id));
    }
    return roundoff;
  }

  // A batch norm may write its statistics back as they were.
  static bool is_unchanged(const Graph& step, const Outcome& state) {
    const Summary* before = step.statistics_of(step.calls[state.state].outputs.at(0).value);
    const Summary* after = step.statistics_of(state.value());
    return before != nullptr && after != nullptr && before->digest == after->digest;
  }

  // Whether an outcome without a measure needs none.
  [[nodiscard]] bool needs_no_measure(const Outcome& outcome, const ErrorTrack& track) const {
    const Call& call = track.step.calls[outcome.call];
    const bool is_target = &track == &diff_.target;
    const Magnitude& size = track.size(outcome.value());
    if (outcome.value() == 0)
      return outcome.kind != kSaved || std::ranges::count(compared_numbers_, outcome.slot) > 0;
    if (size.count == 0 || std::ranges::count(compared_numbers_, outcome.slot) > 0) return true;
    // These are inputs, or follow from gradients, which are outcomes themselves.
    if (outcome.kind == kInitialState || outcome.kind == kUpdate ||
        (outcome.kind == kFinalState && call.is_state()))
      return true;
    if (outcome.kind == kFinalState && is_unchanged(track.step, outcome)) return true;
    const bool is_named =
        outcome.kind == kSaved || outcome.kind == kReplaced || call.kind == CallKind::kGradient;
    if (is_named) return outcome.kind == kGradient && size.is_known && size.norm == 0;
    const std::vector<bool>& is_covered = is_target ? target_covered_ : golden_covered_;
    const Value& value = track.step.values[outcome.value()];
    if (is_covered[outcome.value()] || (value.base != 0 && is_covered[value.base]) ||
        diff_.context.layouts_differ)
      return true;
    // What a collective leaves unread follows from what the ranks sent, or is their bookkeeping.
    if (call.kind == CallKind::kCollective && outcome.kind == kLastResult &&
        (!is_inexact(value.dtype) ||
         (is_target ? diff_.pairing.golden_of : diff_.pairing.target_of)[outcome.call] != 0))
      return true;

    // Without edges, it cannot be told what a value leads to.
    if (track.step.has_inferred_edges || diff_.sides.golden.has_inferred_edges ||
        step_.has_inferred_edges)
      return outcome.kind != kOutput;
    // A count, a statistic for a log or a cleared buffer that only one run has contradicts nothing.
    const Summary* summary = track.step.statistics_of(outcome.value());
    return outcome.kind != kOutput &&
           (size.count == 1 || (summary != nullptr && summary->zeros == summary->count));
  }

  void audit_unmeasured(const Outcome& outcome, const ErrorTrack& track) {
    const bool is_target = &track == &diff_.target;
    const bool has_partner =
        (is_target ? diff_.pairing.golden_of : diff_.pairing.target_of)[outcome.call] != 0;
    if (outcome.kind == kGradient &&
        packed_[is_target ? 1 : 0].contains(qualified_name(track.step.calls[outcome.call])))
      return;
    // A selection says which outcomes the user wants compared.
    const bool is_unselected =
        !diff_.context.both_whole &&
        !(has_partner && concerns_parameter(track.step.calls[outcome.call].kind));
    if (is_unselected || needs_no_measure(outcome, track) || is_left_to_tokens(outcome, track.step))
      return;
    const Call& call = track.step.calls[outcome.call];
    if (call.kind != CallKind::kGradient || diff_.context.layouts_differ ||
        !track.size(outcome.value()).is_known)
      return doubt([&] { return doubt_of_unmeasured(diff_, outcome, is_target); });
    const std::string_view parent = call.module.substr(
        0, call.module.find('.') == std::string_view::npos ? 0 : call.module.rfind('.'));
    Pool& pool = pools_[is_target ? diff_.pairing.names.to_golden(parent) : std::string(parent)];
    const size_t side = is_target ? 1 : 0;
    pool.sizes[side].count += track.size(outcome.value()).count;
    pool.sizes[side].norm = std::hypot(pool.sizes[side].norm, track.size(outcome.value()).norm);
    pool.roundoff = std::max(pool.roundoff, track.roundoff(outcome.value()));
    if (pool.first[side] == nullptr) pool.first[side] = &outcome;
  }

  // Their rows say which gradient is which.
  void audit_packed_gradients() {
    if (diff_.context.packings.empty()) return;
    const double roundoff = step_roundoff();
    const RowsByName golden = rows_by_name(diff_.sides.golden, CallKind::kGradient);
    const RowsByName target = rows_by_name(step_, CallKind::kGradient);
    std::map<std::string, const Outcome*> outcomes;
    for (const Outcome& outcome : diff_.target_outcomes) {
      if (outcome.kind == kGradient) outcomes[qualified_name(step_.calls[outcome.call])] = &outcome;
    }
    for (const Packing& packing : diff_.context.packings) {
      const Measure measure = measure_packed(packing, golden, target);
      const auto found = outcomes.find((packing.is_golden ? packing.parts[0] : packing.whole).name);
      if (!measure.is_known() || found == outcomes.end()) continue;
      const Outcome& outcome = *found->second;
      packed_[packing.is_golden ? 0 : 1].insert(packing.whole.name);
      for (const Packing::Rows& part : packing.parts)
        packed_[packing.is_golden ? 1 : 0].insert(part.name);
      const double error = accounting_.error_of(outcome.value(), measure);
      audit_.numbers_differ = audit_.numbers_differ || error > 0;
      const double level = std::max(accounting_.level(), accounting_.before(outcome.value()).level);
      if (error <= Accounting::ceiling(roundoff, false, level)) {
        accept(outcome, error);
      } else {
        doubt([&] { return doubt_of_packed(diff_, outcome, error); });
      }
    }
  }

  // Without rows: weights that one run fuses or transposes have the same elements, so their
  // gradients together have the same norm.
  void audit_pools() {
    for (const auto& [module, pool] : pools_) {
      const auto& [golden, target] = pool.sizes;
      const double error = std::abs(golden.norm - target.norm) / golden.norm;
      if (golden.count == target.count &&
          error <= Accounting::ceiling(pool.roundoff, true, accounting_.level()) / 2) {
        ++audit_.by_norm;
        continue;
      }
      const bool is_target = pool.first[1] != nullptr;
      doubt([&, first = pool.first[is_target ? 1 : 0]] {
        return doubt_of_unmeasured(diff_, *first, is_target);
      });
    }
  }

  const StepDiff& diff_;
  const Assessment& assessment_;
  const std::vector<bool>& excused_;
  const Graph& step_;
  std::vector<bool> substituted_ = calls_within(step_, diff_.context.substitutes);
  Accounting accounting_;
  std::vector<bool> golden_covered_;
  std::vector<bool> target_covered_;

  std::set<ValueId> replaced_;
  std::vector<const Slot*> compared_numbers_;    // The golden run's.
  std::array<std::set<std::string>, 2> packed_;  // The gradients that were compared by their rows.
  std::map<std::string, Pool> pools_;            // By the golden module's path.
  const Outcome* largest_ = nullptr;
  double largest_error_ = 0;
  Audit audit_;
};

}  // namespace

Audit audit_outcomes(const StepDiff& diff, const Assessment& assessment,
                     const std::vector<bool>& excused) {
  return Auditor(diff, assessment, excused).audit();
}

}  // namespace numprobe
