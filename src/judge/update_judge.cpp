#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "graph/tolerances.h"
#include "judge/assessment.h"

namespace numprobe {
namespace {

std::optional<double> hyperparameter(const Call& update, std::string_view name) {
  const Slot* slot = find_slot(update.inputs, name);
  return slot == nullptr ? std::nullopt : as_number(slot->scalar);
}

// Sketches are linear, so the sketch of an update is that of the weight after less that before.
std::optional<Sketch> change_of(const Graph& step, const Call& update) {
  const Slot* before = find_slot(update.inputs, "param");
  const Slot* after = find_slot(update.outputs, "param");
  if (before == nullptr || after == nullptr) return std::nullopt;
  const Summary* from = step.values[before->value].summary.get();
  const Summary* to = step.values[after->value].summary.get();
  if (from == nullptr || to == nullptr || from->excerpt || to->excerpt) return std::nullopt;
  return to->sketch - from->sketch;
}

// The insides of optimizers differ (a loop, lists, one fused kernel), so an update is judged as a
// whole: by its hyperparameters, and by whether its gradient and state explain its error.
class UpdateJudge {
 public:
  UpdateJudge(const StepDiff& diff, CallId id)
      : diff_(diff), id_(id), golden_(diff.partner_of(id)), target_(diff.sides.target.calls[id]) {
    for (const SlotPair input : paired_inputs(diff.sides, golden_, target_)) {
      const double error = diff.error_of(input);
      if (input.target->name == "param") {
        weight_error_ = error;
        continue;
      }
      fed_error_ += error;
      const double norm = diff.golden.size(input.golden->value).norm;
      if (error > 0) fed_relative_ = std::max(fed_relative_, norm > 0 ? error / norm : 1);
    }
  }

  void judge(Assessment& assessment) const {
    std::optional<Suspect> suspect;
    for (const SlotPair output : paired_outputs(diff_.sides, golden_, target_)) {
      const Link* link = diff_.link_of(output);
      if (link == nullptr || link->measure.state != Measure::State::kDifferent) continue;
      Suspect own;
      own.cause = link->measure.specials_differ ? Cause::kNonFinite : Cause::kUpdate;
      own.call = id_;
      own.link = link;
      own.error_in = fed_relative_;
      own.scalars = differing_scalars(diff_.sides, golden_, target_);
      std::erase_if(own.scalars, [](SlotPair pair) {
        return is_rounded(pair) || pair.target->name.starts_with("state");
      });
      if (!own.scalars.empty()) own.cause = Cause::kArgument;
      const bool is_weight = output.target->name == "param";
      const bool is_at_fault = is_weight ? judge_weight(*link, own) : judge_moment(*link, own);
      if (link->role == Link::Role::kUpdate) assessment.note(diff_, *link, own.error_in, own.limit);
      if (!suspect && (is_at_fault || !own.scalars.empty())) suspect = std::move(own);
    }
    if (suspect) assessment.suspects.push_back(std::move(*suspect));
  }

 private:
  static bool is_rounded(SlotPair pair) {
    const auto a = as_number(pair.golden->scalar);
    const auto b = as_number(pair.target->scalar);
    return a && b && std::abs(*a - *b) <= kTolerances.rounding.hyperparameter * std::abs(*a);
  }

  [[nodiscard]] double rounding(const Link& link) const {
    if (diff_.context.exact) return 0;
    const DType dtype = coarser(coarsest_type(diff_.sides.golden, golden_),
                                coarsest_type(diff_.sides.target, target_));
    return std::max(
        kTolerances.rounding.update_margin * rounding_error(diff_.golden.size(link.golden), dtype),
        diff_.noise_limit(link));
  }

  bool judge_moment(const Link& link, Suspect& suspect) const {
    suspect.limit = fed_error_ + weight_error_ > 0 ? kUnbounded : rounding(link);
    return link.measure.error() > suspect.limit;
  }

  bool judge_weight(const Link& link, Suspect& suspect) const {
    const auto golden = change_of(diff_.sides.golden, golden_);
    const auto target = change_of(diff_.sides.target, target_);
    suspect.limit = kUnbounded;
    if (!golden || !target || !std::isfinite(fed_error_ + weight_error_)) return false;
    if (link.measure.specials_differ) return true;
    const double larger = std::max(length(*golden), length(*target));
    const double smaller = std::min(length(*golden), length(*target));
    const double slack = rounding(link) + weight_error_ * kTolerances.updates.decay;
    // An adaptive rule divides by the gradient's size, or by eps where that is smaller: a gradient
    // that is all rounding can turn a whole step around.
    const double rate = hyperparameter(golden_, "lr").value_or(kUnbounded);
    double slope = kUnbounded;
    if (hyperparameter(golden_, "dampening")) slope = rate;
    if (const auto eps = hyperparameter(golden_, "eps"); eps > 0) slope = rate / *eps;
    const double explained =
        fed_error_ > 0 ? kTolerances.updates.slope_margin * slope * fed_error_ : 0;
    suspect.limit =
        weight_error_ + slack + std::min(explained, kTolerances.updates.reversal * larger);
    const bool is_steady =
        fed_relative_ < kTolerances.updates.steady_gradient &&
        diff_.target.size(link.target).count >= kTolerances.updates.steady_elements;
    const bool has_other_size =
        is_steady && larger > kTolerances.updates.steady_size * smaller + slack;
    return length(*golden - *target) > slack + explained || has_other_size;
  }

  const StepDiff& diff_;
  CallId id_;
  const Call& golden_;
  const Call& target_;
  double weight_error_ = 0;
  double fed_error_ = 0;  // Of the gradient and the optimizer's state.
  double fed_relative_ = 0;
};

// The gradients or updates of one run that the other lacks, for parameters that both have.
struct OneSided {
  std::vector<CallId> calls;
  bool has_own_parameters = false;
};

OneSided one_sided(const Graph& step, const std::vector<CallId>& partners, CallKind kind) {
  std::unordered_map<std::string, bool> parameter_is_paired;
  std::unordered_map<std::string, CallId> last;
  for (CallId id = 1; id < step.call_end(); ++id) {
    const Call& call = step.calls[id];
    if (call.kind == CallKind::kParameter)
      parameter_is_paired[qualified_name(call)] = partners[id] != 0;
    if (call.kind == kind) last[qualified_name(call)] = id;
  }
  OneSided found;
  for (const auto& [name, id] : last) {
    const Call& call = step.calls[id];
    if (partners[id] != 0 || call.outputs.empty()) continue;
    const auto change = kind == CallKind::kUpdate ? change_of(step, call) : std::nullopt;
    const double size = change ? length(*change) : Magnitude::of(step, call.outputs[0].value).norm;
    if (!parameter_is_paired[name]) {
      found.has_own_parameters = true;
    } else if (size > 0) {
      found.calls.push_back(id);
    }
  }
  // The gradient that was made first is the nearest to where the backward pass went missing.
  std::ranges::sort(found.calls, {}, [&](CallId id) { return step.calls[id].outputs[0].value; });
  return found;
}

// A compiled function shows the gradients of parameters only as it hands them to an optimizer.
bool hides(const Graph& step, CallKind kind) {
  return std::ranges::count(step.calls, kind, &Call::kind) == 0 &&
         std::ranges::count(step.calls, CallKind::kBackward, &Call::kind) == 0 &&
         std::ranges::any_of(
             step.calls, [&](const Call& call) { return step.op(call).is_compiled_function(); });
}

void judge_one_sided(const StepDiff& diff, Assessment& assessment) {
  for (const CallKind kind : {CallKind::kGradient, CallKind::kUpdate}) {
    const OneSided golden = one_sided(diff.sides.golden, diff.pairing.target_of, kind);
    const OneSided target = one_sided(diff.sides.target, diff.pairing.golden_of, kind);
    if (golden.calls.empty() && target.calls.empty()) continue;
    if (hides(golden.calls.empty() ? diff.sides.golden : diff.sides.target, kind)) continue;
    if (!diff.context.layouts_differ && (golden.has_own_parameters || target.has_own_parameters)) {
      assessment.trains_other_parameters = true;
      return;
    }
    Suspect& suspect = assessment.suspects.emplace_back();
    suspect.cause = Cause::kOneSided;
    (golden.calls.empty() ? suspect.call : suspect.golden_call) =
        (golden.calls.empty() ? target : golden).calls.front();
    suspect.others = std::ssize((golden.calls.empty() ? target : golden).calls) - 1;
    return;
  }
}

}  // namespace

void judge_updates(const StepDiff& diff, Assessment& assessment) {
  const Graph& step = diff.sides.target;
  for (CallId id = 1; id < step.call_end(); ++id) {
    if (step.calls[id].kind == CallKind::kUpdate && diff.pairing.golden_of[id] != 0) {
      UpdateJudge(diff, id).judge(assessment);
    }
  }
  if (diff.context.both_whole) judge_one_sided(diff, assessment);
}

}  // namespace numprobe
