#include "judge/explanation.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/text.h"
#include "graph/tolerances.h"
#include "judge/attributes.h"
#include "judge/location.h"
#include "judge/placement.h"
#include "match/folding.h"
#include "match/tied_weights.h"
#include "trace/following.h"

namespace numprobe {
namespace {

std::string names_of(const Graph& step, const std::vector<CallId>& calls) {
  constexpr size_t kMostNames = 6;
  std::string names;
  for (const CallId id : calls | std::views::take(kMostNames)) {
    const Call& call = step.calls[id];
    names += fmt::format("{}{}", names.empty() ? "" : ", ", call.name);
    const Slot* operand = find_slot(call.inputs, "other");
    if (operand != nullptr && operand->value == 0) names += " with " + to_string(operand->scalar);
  }
  return calls.size() > kMostNames ? fmt::format("{} and {} more", names, calls.size() - kMostNames)
                                   : names;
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

std::string remark_on(const Graph& step, const Slot* argument) {
  const auto call = std::ranges::find_if(step.calls, [&](const Call& one) {
    return std::ranges::any_of(one.inputs, [&](const Slot& slot) { return &slot == argument; });
  });
  std::string remark;
  for (const Dialect& dialect : step.operators().dialects()) {
    if (call != step.calls.end() && dialect.remark_on != nullptr)
      remark += dialect.remark_on(*call, *argument);
  }
  return remark;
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

class Explainer {
 public:
  Explainer(const StepDiff& diff, const Suspect& suspect)
      : diff_(diff), sides_(diff.sides), suspect_(suspect) {}

  [[nodiscard]] Finding explain() const {
    Finding finding;
    finding.cause = suspect_.cause;
    const Location location = narrow(diff_, suspect_);
    finding.place = place_of(diff_, suspect_, location);
    if (location.is_gradient_stop && suspect_.cause == Cause::kWiring)
      finding.cause = Cause::kMissingWork;
    const bool is_batch = finding.place.phase == Phase::kInput &&
                          suspect_.cause != Cause::kArgument && suspect_.cause != Cause::kRandom &&
                          suspect_.cause != Cause::kNumerics;
    finding.reason =
        is_batch ? fmt::format("The batches differ: {}, step {}.", subject(), sides_.target.number)
        : location.is_gradient_stop && suspect_.link != nullptr
            ? location.remark.substr(1)
            : reason(location) + location.remark;
    finding.reason += settings() + tied_weights(finding.place) + optimizer_steps();
    if (const Link* link = suspect_.link; link != nullptr) {
      finding.reason += suspect_.has_wrong_norm ? wrong_norm() : describe_difference(sides_, *link);
      finding.exact = link->measure.exact.copy();
      if (sides_.target.values[link->target].producer == finding.place.call) {
        std::tie(finding.value, finding.golden_value, finding.golden_rank) =
            std::tuple(link->target, link->golden, sides_.golden.rank);
      }
      if (link->measure.is_known() && link->measure.scale > 0) {
        finding.error_in = suspect_.error_in;
        finding.error_out = link->measure.relative();
        // A call that is blamed for an argument, a norm or a NaN may be within its limit.
        if (suspect_.limit < link->measure.distance)
          finding.error_limit = suspect_.limit / link->measure.scale;
      }
    }
    if (const Frame* line = finding.place.source.file.empty()
                                ? golden_line(diff_, suspect_, finding.place)
                                : nullptr) {
      finding.place.source = {std::string(line->file), line->line, std::string(line->code)};
      finding.reason += " The source line is the golden run's.";
    }
    if (finding.place.recomputed)
      finding.reason += " This call is a recomputation for checkpointing.";
    return finding;
  }

 private:
  [[nodiscard]] const Call& call() const { return sides_.target.calls[suspect_.call]; }

  [[nodiscard]] std::string optimizer_steps() const {
    const auto golden = std::ranges::count(sides_.golden.calls, CallKind::kOptimizer, &Call::kind);
    const auto target = std::ranges::count(sides_.target.calls, CallKind::kOptimizer, &Call::kind);
    if (golden == target || golden == 0 || target == 0 || diff_.context.layouts_differ) return "";
    return fmt::format(
        " This step has {} in the target and {} in the golden run: is a run.step() missing?",
        counted(target, "optimizer step"), golden);
  }

  // The attributes that differ where operators are not seen, and what to know of such arguments.
  [[nodiscard]] std::string settings() const {
    if (suspect_.call == 0) return "";
    std::vector<SlotPair> scalars = suspect_.scalars;
    std::string text;
    if (const CallId module = sides_.target.enclosing(suspect_.call, CallKind::kModule);
        scalars.empty() && module != 0) {
      scalars = differing_attributes(diff_, module);
      if (!scalars.empty()) text = fmt::format(" Its attribute {}.", describe_scalars(scalars));
    }
    for (const auto& [golden, target] : scalars) {
      const std::string remark = remark_on(sides_.target, target);
      text += remark.empty() ? remark_on(sides_.golden, golden) : remark;
    }
    if (!scalars.empty()) return text;
    // Two frameworks draw with other operators, whose arguments do not pair.
    for (const CallId id : suspect_.target_work) {
      for (const Slot& slot : sides_.target.calls[id].inputs)
        text += sides_.target.calls[id].has(kRandom) ? remark_on(sides_.target, &slot) : "";
    }
    return text;
  }

  [[nodiscard]] std::string subject() const {
    const Call& met_at = sides_.target.calls[suspect_.link->call];
    if (const Outcome* outcome = diff_.outcome_of(*suspect_.link))
      return describe(sides_.target, *outcome);
    if (is_replacement(met_at)) return describe_replaced(sides_.target, suspect_.link->call);
    if (met_at.is_state()) return qualified_name(met_at);
    if (met_at.kind == CallKind::kUpdate)
      return fmt::format("{} in the update of {}", suspect_.link->slot->name,
                         qualified_name(met_at));
    if (met_at.kind == CallKind::kGradient) return "the gradient of " + qualified_name(met_at);
    if (met_at.kind == CallKind::kSaved) return fmt::format("the saved value '{}'", met_at.name);
    const bool is_output = suspect_.link->is_output_of(met_at);
    if (is_output && met_at.outputs.size() == 1)
      return fmt::format("the output of {}", met_at.name);
    if (suspect_.link->slot->name == kUnnamed)
      return fmt::format("an {} of {}", is_output ? "output" : "input", met_at.name);
    return fmt::format("{} {} of {}", is_output ? "output" : "argument",
                       slot_label(*suspect_.link->slot), met_at.name);
  }

  [[nodiscard]] std::string one_sided() const {
    const bool in_golden = suspect_.call == 0;
    const Call& own = in_golden ? sides_.golden.calls[suspect_.golden_call] : call();
    const std::string others =
        suspect_.others > 0 ? fmt::format(" and {} more parameters", suspect_.others) : "";
    return fmt::format("Only the {} {} {}{}.", in_golden ? "golden run" : "target",
                       own.is_state()                    ? "has the parameter"
                       : own.kind == CallKind::kGradient ? "has a gradient for"
                                                         : "updates",
                       qualified_name(own), others);
  }

  [[nodiscard]] std::string shapes() const {
    return fmt::format("Its result has shape {} in the target and {} in the golden run{}{}.",
                       to_string(Scalar(sides_.target.values[suspect_.link->target].shape())),
                       to_string(Scalar(sides_.golden.values[suspect_.link->golden].shape())),
                       suspect_.scalars.empty() ? "" : ": ", describe_scalars(suspect_.scalars));
  }

  [[nodiscard]] std::string wrong_norm() const {
    double factor = diff_.target.size(suspect_.link->target).norm / suspect_.link->measure.scale;
    const bool is_update = suspect_.call != 0 && call().kind == CallKind::kUpdate;
    if (is_update)
      factor = length(change_of(sides_.target, call()).value()) /
               length(change_of(sides_.golden, diff_.partner_of(suspect_.call)).value());
    if (is_update && (!std::isfinite(factor) || std::abs(factor - 1) < 1e-3)) return "";
    return fmt::format(
        " {} is {:.3g}% {} than the golden one, which noise of this size cannot cause.",
        is_update ? "The step" : "Its norm", 100 * std::abs(factor - 1),
        factor > 1 ? "larger" : "smaller");
  }

  // A sentence if the culprit concerns a weight that only one run ties to another.
  [[nodiscard]] std::string tied_weights(const Place& place) const {
    const bool concerns_weight =
        !place.parameter.empty() || (place.phase == Phase::kBackward && suspect_.is_of_work());
    for (const UntiedWeight& weight :
         concerns_weight ? tied_on_one_side(sides_, diff_.pairing) : std::vector<UntiedWeight>{}) {
      const Graph& step = weight.in_target ? sides_.target : sides_.golden;
      for (const CallId id : {weight.own, weight.twin}) {
        const std::string_view module = step.calls[id].module;
        if (place.module !=
            (weight.in_target ? std::string(module) : diff_.pairing.names.to_target(module)))
          continue;
        return fmt::format(
            " {} is tied to {} only in the {}.", qualified_name(step.calls[weight.own]),
            qualified_name(step.calls[weight.twin]), weight.in_target ? "golden run" : "target");
      }
    }
    return "";
  }

  // Whether the work adds one more single number to the loss.
  [[nodiscard]] bool adds_loss_term(const ErrorTrack& track,
                                    const std::vector<CallId>& work) const {
    const Outcome* outcome = diff_.outcome_of(*suspect_.link);
    if (sides_.target.calls[suspect_.link->call].is_state()) return false;
    if (outcome != nullptr && (outcome->state != 0 || outcome->kind == Outcome::Kind::kWrite))
      return false;
    return std::ranges::any_of(work, [&](CallId id) {
      const Call& sum = track.step.calls[id];
      return sum.phase == Phase::kForward && track.step.op(id).kind == OperatorKind::kSum &&
             tensors_in(sum.inputs).size() == 2 && is_inexact(coarsest_type(track.step, sum)) &&
             track.step.item(sum.outputs.at(0).value).has_value();
    });
  }

  [[nodiscard]] std::string own_work(bool in_golden, const Location& location) const {
    const ErrorTrack& track = in_golden ? diff_.golden : diff_.target;
    const std::vector<CallId>& work = in_golden ? suspect_.golden_work : suspect_.target_work;
    const std::string_view side = in_golden ? "golden run" : "target";
    return fmt::format("{}Only the {} does {} on the way to {}, which then differs.{}{}",
                       adds_loss_term(track, work)
                           ? fmt::format("A term of the loss is missing in the {}. ",
                                         in_golden ? "target" : "golden run")
                           : "",
                       side, names_of(track.step, work), subject(), folding(in_golden),
                       location.in_golden ? " The source line is the golden run's." : "");
  }

  [[nodiscard]] std::string folding(bool in_golden) const {
    const Graph& own = in_golden ? sides_.golden : sides_.target;
    const Graph& other = in_golden ? sides_.target : sides_.golden;
    const std::vector<CallId>& work = in_golden ? suspect_.golden_work : suspect_.target_work;
    const CallId product =
        other.values[in_golden ? suspect_.link->target : suspect_.link->golden].producer;
    if (work.size() != 1 || !is_batch_norm(own, own.calls[work[0]]) ||
        other.op(product).kind != OperatorKind::kContraction)
      return "";
    return fmt::format(" If it is folded into the other run's {}, the folded weights are wrong.",
                       describe(place_of(other, product)));
  }

  [[nodiscard]] std::string other_work(const Location& location) const {
    if (std::ssize(suspect_.target_work) > int64_t{4} * kTolerances.audit.longest_stretch) {
      return fmt::format(
          "The runs diverge somewhere on the way to {}. The weights and inputs agree, and the {} "
          "in between could not be paired.",
          subject(), counted(std::ssize(suspect_.target_work), "operator"));
    }
    if (!suspect_.scalars.empty() && location.call == suspect_.call)
      return fmt::format("Argument {}, and {} then differs.", describe_scalars(suspect_.scalars),
                         subject());
    const std::string target = names_of(sides_.target, suspect_.target_work);
    const std::string golden = names_of(sides_.golden, suspect_.golden_work);
    if (target == golden)
      return fmt::format("Both runs do {}, but not to the same values, and {} then differs.",
                         target, subject());
    return fmt::format("The target does {} where the golden run does {}, and {} then differs.",
                       target, golden, subject());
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

  [[nodiscard]] std::string update() const {
    const std::string_view slot = suspect_.link->slot->name;
    const bool is_given = sides_.target.values[suspect_.link->target].origin == Origin::kExternal;
    if (slot.starts_with("state") && is_given)
      return fmt::format("The optimizer's {} for {} differs before it is used.",
                         slot.substr(slot.find('.') + 1), qualified_name(call()));
    const auto has_state = [](const Call& update) {
      return std::ranges::any_of(update.inputs,
                                 [](const Slot& input) { return input.name.starts_with("state"); });
    };
    if (sides_.target.number > 0 &&
        has_state(call()) != has_state(diff_.partner_of(suspect_.call))) {
      return fmt::format(
          "The update of {} differs: only the {}'s optimizer has kept its state from the step "
          "before.",
          qualified_name(call()), has_state(call()) ? "target" : "golden run");
    }
    return fmt::format(
        "The update of {} differs by more than its gradient and the optimizer's state explain.",
        slot.starts_with("state") ? subject() : qualified_name(call()));
  }

  [[nodiscard]] std::string number() const {
    const SlotPair number = suspect_.scalars[0];
    const auto kind =
        call().kind == CallKind::kSaved ? Outcome::Kind::kSaved : Outcome::Kind::kOutput;
    return fmt::format(
        "The tensors agree, but {} is {:.60} in the target and {:.60} in the golden run.",
        describe(sides_.target, {kind, suspect_.call, number.target}),
        to_string(number.target->scalar),
        number.golden->value != 0 ? "a tensor" : to_string(number.golden->scalar));
  }

  [[nodiscard]] std::string epsilon() const {
    const auto [golden, target] = suspect_.scalars[0];
    return fmt::format("Its epsilon is {:.7g} in the target and {:.7g} in the golden run.",
                       *target->as<double>(), *golden->as<double>());
  }

  [[nodiscard]] std::string draws() const {
    return suspect_.golden_work.empty()
               ? "It draws other random numbers: the generator's state or algorithm differs."
               : fmt::format(
                     "It draws other random numbers than the golden run does with {}. "
                     "Each device has a generator of its own.",
                     names_of(sides_.golden, suspect_.golden_work));
  }

  [[nodiscard]] std::string unseen_work() const {
    if (call().has(kCustom))
      return fmt::format("It runs a kernel of its own, and {} differs after it.", subject());
    return fmt::format("Work that was not recorded comes before this, and {} differs after it.",
                       subject());
  }

  [[nodiscard]] std::string reason(const Location& location) const {
    if (suspect_.link == nullptr && !suspect_.scalars.empty()) return number();
    const bool is_given = suspect_.cause == Cause::kInput || suspect_.cause == Cause::kWeight;
    if (is_given && diff_.is_carried_over(suspect_.link->target)) {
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
        if (call().kind == CallKind::kModule) return epsilon();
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
        return draws();
      case Cause::kShape:
        return shapes();
      case Cause::kExtraWork:
      case Cause::kMissingWork:
        return own_work(suspect_.cause == Cause::kMissingWork, location);
      case Cause::kOtherWork:
        return other_work(location);
      case Cause::kWiring:
        return call().has(kRecomputed)
                   ? fmt::format(
                         "This call finds {} changed since it first ran, perhaps by itself.",
                         subject())
                   : fmt::format(
                         "The runs pass different tensors as {}, each of them correct in itself.",
                         subject());
      case Cause::kInside:
        return fmt::format(
            "What goes in agrees, but {} does not. The operators in between were not recorded in "
            "both runs.",
            subject());
      case Cause::kUnseen:
        return unseen_work();
      case Cause::kUpdate:
        return update();
      case Cause::kOneSided:
        return one_sided();
      case Cause::kPrecision:
        return precision();
      case Cause::kTolerance:
        return fmt::format("Its result is further off than the tolerated {:.3g}%.",
                           100 * diff_.tolerated(suspect_.call));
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
