#include "judge/explanation.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/text.h"

namespace numprobe {
namespace {

std::string names_of(const Graph& step, const std::vector<CallId>& calls) {
  constexpr size_t kMostNames = 6;
  std::string names =
      calls.size() > kMostNames
          ? counted(static_cast<int64_t>(calls.size() - kMostNames), "earlier operator")
          : "";
  for (size_t i = calls.size() - std::min(calls.size(), kMostNames); i < calls.size(); ++i) {
    const Call& call = step.calls[calls[i]];
    names += fmt::format("{}{}", names.empty() ? "" : ", ", call.name);
    const Slot* operand = find_slot(call.inputs, "other");
    if (operand != nullptr && operand->value == 0) names += " with " + to_string(operand->scalar);
  }
  return names;
}

std::string describe_scalars(const std::vector<SlotPair>& scalars) {
  std::string text;
  for (const auto& [golden, target] : scalars) {
    text +=
        fmt::format("{}{} is {} in the target and {} in the golden run", text.empty() ? "" : "; ",
                    slot_label(*target), to_string(target->scalar), to_string(golden->scalar));
  }
  return text;
}

// What the statistics say of the kind of difference.
std::string describe_difference(Sides sides, const Link& link) {
  const Summary* golden = sides.golden.statistics_of(link.golden);
  const Summary* target = sides.target.statistics_of(link.target);
  if (golden == nullptr || target == nullptr || !link.measure.is_known()) return "";
  if (link.measure.likely_distance) {
    return fmt::format(
        " Max, min and norm are {:.6g}, {:.6g} and {:.6g} in the target{}, and {:.6g}, {:.6g} and "
        "{:.6g} in the golden run{}.",
        target->max, target->min, target->norm,
        target->non_finite() > 0 ? " beside NaN or Inf" : "", golden->max, golden->min,
        golden->norm, golden->non_finite() > 0 ? " beside NaN or Inf" : "");
  }
  if (link.measure.specials_differ) {
    return fmt::format(
        " The target has {} NaN, {} Inf and {} mask values where the golden run has {}, {} and {}.",
        target->nans, target->positive_infs + target->negative_infs, target->masks, golden->nans,
        golden->positive_infs + golden->negative_infs, golden->masks);
  }
  const double relative = link.measure.relative();
  if (relative == 0 || golden->norm == 0) return "";
  if (target->norm == 0) return " The target is all zeros.";
  const auto is_kept = [&](double a, double b) {
    return std::abs(a - b) <= 0.01 * relative * golden->peak();
  };
  if (golden->count > 2 && relative > 0.05 && is_kept(golden->min, target->min) &&
      is_kept(golden->max, target->max) &&
      std::abs(golden->norm - target->norm) <= 0.001 * relative * golden->norm) {
    return " It holds the same values in another order.";
  }
  const double factor = target->norm / golden->norm;
  if (golden->count > 1 &&
      length(scaled(*golden, factor).sketch - target->sketch) < 0.25 * link.measure.distance) {
    return fmt::format(" The value is the golden one times {:.{}g}.", factor,
                       std::clamp(3 - static_cast<int>(std::log10(relative)), 3, 9));
  }
  return "";
}

// Whether the step before had the value, with the same bits.
bool is_carried_over(const StepDiff& diff, ValueId value) {
  return diff.sides.target.values[value].origin == Origin::kExternal &&
         diff.target.carried(value).has_value();
}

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
        step.values[id].origin == Origin::kUnseen || is_carried_over(diff, id)) {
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

class Explainer {
 public:
  Explainer(const StepDiff& diff, const Suspect& suspect)
      : diff_(diff), sides_(diff.sides), suspect_(suspect) {}

  [[nodiscard]] Finding explain() const {
    Finding finding;
    finding.cause = suspect_.cause;
    finding.place = locate();
    finding.reason = reason();
    if (const Link* link = suspect_.link; link != nullptr) {
      if (suspect_.has_wrong_norm) {
        finding.reason += fmt::format(
            " Its norm is {:.4g} times the golden one, which noise of this size cannot cause.",
            diff_.target.size(link->target).norm / link->measure.scale);
      } else {
        finding.reason += describe_difference(sides_, *link);
      }
      finding.exact = link->measure.exact;
      if (link->measure.is_known() && link->measure.scale > 0) {
        finding.error_in = suspect_.error_in;
        finding.error_out = link->measure.relative();
        if (!suspect_.has_wrong_norm && std::isfinite(suspect_.limit) &&
            (suspect_.cause != Cause::kUpdate || suspect_.limit < link->measure.distance) &&
            !link->measure.specials_differ)
          finding.error_limit = suspect_.limit / link->measure.scale;
      }
    }
    if (finding.place.recomputed)
      finding.reason += " This call is a recomputation for checkpointing.";
    return finding;
  }

 private:
  [[nodiscard]] const Call& call() const { return sides_.target.calls[suspect_.call]; }

  [[nodiscard]] Place locate() const {
    if (suspect_.call == 0) {
      Place place = place_of(sides_.golden, suspect_.golden_call);
      place.rank = sides_.target.rank;
      place.call = 0;
      place.module = diff_.pairing.names.to_target(place.module);
      place.parameter = diff_.pairing.names.to_target(place.parameter);
      return with_parameter(place);
    }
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
        call().phase == Phase::kForward && call().parent != 0) {
      id = call().parent;
    }
    Place place = place_of(sides_.target, id);
    if (id != suspect_.call) place.source = place_of(sides_.target, suspect_.call).source;
    const bool is_at_top =
        call().parent == 0 && call().phase == Phase::kForward && call().kind != CallKind::kSaved;
    if (is_at_top && suspect_.link != nullptr && suspect_.cause != Cause::kInside &&
        ((suspect_.cause == Cause::kInput && !is_carried_over(diff_, suspect_.link->target)) ||
         prepares_input(diff_, *suspect_.link))) {
      place.phase = Phase::kInput;
    }
    return with_parameter(place);
  }

  // Work on the way to one parameter's gradient is blamed on that parameter.
  [[nodiscard]] Place with_parameter(Place place) const {
    if (suspect_.link == nullptr || suspect_.cause == Cause::kBatching) return place;
    const Call* owner = &sides_.target.calls[suspect_.link->call];
    if (owner->is_operation() && owner->phase == Phase::kOptimizer)
      owner = gradient_made_of(diff_, suspect_.link->target);
    if (owner == nullptr || !concerns_parameter(owner->kind)) return place;
    place.parameter = qualified_name(*owner);
    if (place.module.empty()) place.module = owner->module;
    return place;
  }

  [[nodiscard]] std::string subject() const {
    const Call& met_at = sides_.target.calls[suspect_.link->call];
    if (met_at.kind == CallKind::kUpdate)
      return fmt::format("{} in the update of {}", suspect_.link->slot->name,
                         qualified_name(met_at));
    if (met_at.kind == CallKind::kGradient) return "the gradient of " + qualified_name(met_at);
    if (met_at.kind == CallKind::kSaved) return fmt::format("the saved value '{}'", met_at.name);
    const bool is_output = std::ranges::any_of(
        met_at.outputs, [&](const Slot& slot) { return &slot == suspect_.link->slot; });
    if (is_output && met_at.outputs.size() == 1)
      return fmt::format("the output of {}", met_at.name);
    return fmt::format("{} {} of {}", is_output ? "output" : "argument",
                       slot_label(*suspect_.link->slot), met_at.name);
  }

  [[nodiscard]] std::string one_sided() const {
    const bool in_golden = suspect_.call == 0;
    const Call& own = in_golden ? sides_.golden.calls[suspect_.golden_call] : call();
    const std::string others =
        suspect_.others > 0 ? fmt::format(" and {} more parameters", suspect_.others) : "";
    return fmt::format("Only the {} {} {}{}.", in_golden ? "golden run" : "target",
                       own.kind == CallKind::kGradient ? "has a gradient for" : "updates",
                       qualified_name(own), others);
  }

  [[nodiscard]] std::string shapes() const {
    return fmt::format("Its result has shape {} in the target and {} in the golden run{}{}.",
                       to_string(Scalar(sides_.target.values[suspect_.link->target].shape())),
                       to_string(Scalar(sides_.golden.values[suspect_.link->golden].shape())),
                       suspect_.scalars.empty() ? "" : ": ", describe_scalars(suspect_.scalars));
  }

  [[nodiscard]] std::string other_work() const {
    if (!suspect_.scalars.empty())
      return fmt::format("Argument {}, and {} then differs.", describe_scalars(suspect_.scalars),
                         subject());
    return fmt::format("The target does {} where the golden run does {}, and {} then differs.",
                       names_of(sides_.target, suspect_.target_work),
                       names_of(sides_.golden, suspect_.golden_work), subject());
  }

  [[nodiscard]] std::string precision() const {
    const ValueId value = call().outputs[0].value;
    const DTypeInfo& type = info(sides_.target.values[value].dtype);
    const double peak = diff_.target.size(value).peak;
    return fmt::format(
        "It holds numbers up to {:.4g} in {}, whose steps are {:g} there, and they go on to be the "
        "angles of {}.",
        peak, type.name, std::ldexp(2 * type.roundoff, std::ilogb(peak)),
        sides_.target.calls[suspect_.link->call].name);
  }

  [[nodiscard]] std::string reason() const {
    const bool is_given = suspect_.cause == Cause::kInput || suspect_.cause == Cause::kWeight;
    if (is_given && is_carried_over(diff_, suspect_.link->target)) {
      return fmt::format(
          "The step before left {} different, through work that the runs do not share.",
          suspect_.cause == Cause::kWeight ? qualified_name(call()) : subject());
    }
    switch (suspect_.cause) {
      case Cause::kInput:
        return fmt::format(
            "The runs are given other data: {} differs, and no recorded call made it.", subject());
      case Cause::kWeight:
        return fmt::format("The {} {} differs before it is used.", to_string(call().kind),
                           qualified_name(call()));
      case Cause::kArgument:
        return fmt::format("{} {}.",
                           call().kind == CallKind::kUpdate ? "Hyperparameter" : "Argument",
                           describe_scalars(suspect_.scalars));
      case Cause::kNumerics:
        if (diff_.context.exact)
          return "Its inputs have the same bits in both runs, and its result has not.";
        return "Its result is further off than its inputs and the rounding of its dtype explain.";
      case Cause::kNonFinite:
        return "Its result has NaN, Inf or masks in other places, though its inputs have not.";
      case Cause::kRandom:
        return "It draws other random numbers: the generator's state or algorithm differs.";
      case Cause::kShape:
        return shapes();
      case Cause::kExtraWork:
        return fmt::format("Only the target does {}, and {} then differs.",
                           names_of(sides_.target, suspect_.target_work), subject());
      case Cause::kMissingWork:
        return fmt::format(
            "Only the golden run does {}, and {} then differs. The source line is the golden "
            "run's.",
            names_of(sides_.golden, suspect_.golden_work), subject());
      case Cause::kOtherWork:
        return other_work();
      case Cause::kWiring:
        return fmt::format("The runs pass different tensors as {}, each of them sound in itself.",
                           subject());
      case Cause::kInside:
        return fmt::format(
            "What goes in agrees, but {} does not. The operators in between were not recorded in "
            "both runs.",
            subject());
      case Cause::kUnseen:
        return fmt::format("Work that was not recorded comes before this, and {} differs after it.",
                           subject());
      case Cause::kUpdate:
        return fmt::format(
            "The update of {} differs by more than its gradient and the optimizer's state explain.",
            qualified_name(call()));
      case Cause::kOneSided:
        return one_sided();
      case Cause::kPrecision:
        return precision();
      case Cause::kBatching:
        return fmt::format(
            "The runs cut the batch differently, so only gradients can be compared, and {} "
            "differs. "
            "This is the last operator of the loss: check how it is averaged.",
            subject());
      default:
        return "";
    }
  }

  const StepDiff& diff_;
  Sides sides_;
  const Suspect& suspect_;
};

}  // namespace

Finding explain(const StepDiff& diff, const Blame::Culprit& culprit) {
  Finding finding = Explainer(diff, *culprit.suspect).explain();
  finding.victims = culprit.victims;
  return finding;
}

}  // namespace numprobe
