#include "judge/doubts.h"

#include <fmt/format.h>

#include <cmath>

#include "base/shell_word.h"

namespace numprobe {
namespace {

std::string capitalised(std::string text) {
  text[0] = static_cast<char>(std::toupper(text[0]));
  return text;
}

std::string how_far(double error) {
  if (!std::isfinite(error)) return "has NaN, Inf or masks in other places";
  return error >= 0.01 ? fmt::format("is {:.0f}% off", 100 * error)
                       : fmt::format("is {:.1e} off", error);
}

std::string measure_noise(std::string_view how) {
  return fmt::format("Record a second golden run {}, then: numprobe compare {} --noise RUN", how,
                     kBothRuns);
}

}  // namespace

AuditedOutcome audited(const Graph& step, const Outcome& outcome, std::optional<double> error) {
  return {describe(step, outcome), place_of(step, outcome.call), error, "", ""};
}

AuditedOutcome doubt_of_error(const StepDiff& diff, const Assessment& assessment,
                              const Outcome& outcome, double error, const Link& origin,
                              bool follows_masked_rows) {
  const Graph& step = diff.sides.target;
  AuditedOutcome doubt = audited(step, outcome, error);
  const std::string place = describe(place_of(step, origin.call));
  const bool has_other_indices =
      !is_inexact(step.values[origin.target].dtype) ||
      std::ranges::any_of(diff.target.flow.sources(origin.target), [&](ValueId source) {
        return !is_inexact(step.values[source].dtype) && diff.target.error(source) > 0;
      });
  const bool is_narrow = diff.roundoff(origin) > info(DType::kFloat32).roundoff;
  std::string why;
  doubt.remedy =
      is_narrow
          ? fmt::format(
                "Record both runs in float32, without autocast or TF32, then: numprobe compare {}",
                kBothRuns)
          : measure_noise("in float64");
  if (follows_masked_rows) {
    why = fmt::format("the rows at {} include fully masked ones, for which no result is right",
                      place);
    doubt.remedy = fmt::format(
        "Record both runs with a loss, or without left padding, then: numprobe compare {}",
        kBothRuns);
  } else if (has_other_indices) {
    why = fmt::format("a choice may have flipped on a tie, and nothing from {} on can be judged",
                      place);
  } else if (origin.role == Link::Role::kResult) {
    why = fmt::format("from {} on, the errors are too large to judge by", place);
    if (assessment.of(diff, origin).limit < origin.measure.error())
      why = fmt::format("it begins at {}, where the runs do their work differently", place);
  } else if (step.values[origin.target].origin == Origin::kExternal) {
    why = "it stems from steps that were not compared";
    doubt.remedy = "Record both runs from their first step: numprobe run --steps 0-" +
                   std::to_string(step.number) + " -o RUN -- ...";
  } else if (is_unseen(step, origin.target) || is_unseen(diff.sides.golden, origin.golden)) {
    why = fmt::format("the operators before {} were not recorded", place);
    doubt.remedy =
        "Record both runs uncompiled and with their operators: numprobe run --level operator -o "
        "RUN -- ...";
  } else {
    why = fmt::format("the work before {} could not be paired", place);
    if (diff.pairing.resized_target != 0)
      doubt.remedy = fmt::format(
          "Record both runs with batches of one shape, then: numprobe compare {}", kBothRuns);
  }
  doubt.is_narrow = is_narrow && !follows_masked_rows && origin.role != Link::Role::kState;
  doubt.problem = fmt::format("{} {} in step {}. That may be rounding or a fault: {}.",
                              capitalised(doubt.name), how_far(error), step.number, why);
  return doubt;
}

AuditedOutcome doubt_of_packed(const StepDiff& diff, const Outcome& outcome, double error) {
  AuditedOutcome doubt = audited(diff.sides.target, outcome, error);
  doubt.problem =
      fmt::format("{} {} in step {}, against the rows that the golden run packs otherwise.",
                  capitalised(doubt.name), how_far(error), diff.sides.target.number);
  doubt.remedy = fmt::format(
      "Record both runs in float32, with this weight packed alike, then: numprobe compare {}",
      kBothRuns);
  return doubt;
}

AuditedOutcome doubt_of_number(const StepDiff& diff, const Outcome& outcome, const Slot& golden,
                               double error) {
  const Graph& step = diff.sides.target;
  AuditedOutcome doubt =
      audited(step, outcome, std::isfinite(error) ? std::optional(error) : std::nullopt);
  doubt.problem = fmt::format(
      "{} is {:.60} in the target and {:.60} in the golden run, in step {}. That may be rounding "
      "or a fault.",
      capitalised(doubt.name), to_string(outcome.slot->scalar),
      golden.value != 0 ? "a tensor" : to_string(golden.scalar), step.number);
  doubt.remedy = fmt::format(
      "Save the tensors that it is computed from with run.save(), then: numprobe compare {}",
      kBothRuns);
  return doubt;
}

AuditedOutcome doubt_of_unmeasured(const StepDiff& diff, const Outcome& outcome, bool is_target) {
  const Graph& step = is_target ? diff.sides.target : diff.sides.golden;
  AuditedOutcome doubt = audited(step, outcome, std::nullopt);
  const std::string_view side = is_target ? "target" : "golden run";
  const Link* link = is_target ? diff.link_of(outcome) : nullptr;
  const auto shape_of = [](const Graph& own, ValueId id) {
    return to_string(Scalar(own.values[id].shape()));
  };
  if (!is_target) doubt.place.call = 0;
  if (outcome.kind == Outcome::Kind::kReplaced) {
    doubt.problem = fmt::format(
        "The {} followed another run: what it was given for {} in step {} is not in this one.",
        side, doubt.name, step.number);
    doubt.remedy = "Compare it, as the target, with the run that it followed.";
  } else if (outcome.value() != 0 && step.statistics_of(outcome.value()) == nullptr) {
    doubt.problem = fmt::format("{} could not be read in step {} of the {}.",
                                capitalised(doubt.name), step.number, side);
    doubt.remedy = fmt::format(
        "Give it to run.save() as a dense tensor, or leave it out with --exclude, then: numprobe "
        "compare {}",
        kBothRuns);
  } else if (link != nullptr) {
    doubt.problem = fmt::format(
        "{} has shape {} in the target and {} in the golden run, so it was not compared.",
        capitalised(doubt.name), shape_of(step, link->target),
        shape_of(diff.sides.golden, link->golden));
    doubt.remedy =
        diff.context.layouts_differ
            ? fmt::format("Say how the ranks split it: numprobe run --sharding {} -o RUN -- ...",
                          shell_word(doubt.place.parameter + "=DIM"))
            : fmt::format("Give it one shape in both runs, then: numprobe compare {}", kBothRuns);
  } else if (diff.pairing.resized_target != 0 && outcome.kind != Outcome::Kind::kSaved &&
             outcome.kind != Outcome::Kind::kGradient) {
    doubt.problem = fmt::format(
        "{} was not compared in step {}: the runs give the model batches of other shapes.",
        capitalised(doubt.name), step.number);
    doubt.remedy = fmt::format(
        "Record both runs with --tokens, or with batches of one shape, then: numprobe compare {}",
        kBothRuns);
  } else {
    doubt.problem = fmt::format("What was compared agrees, but only the {} has {}, in step {}.",
                                side, doubt.name, step.number);
    const Place& place = doubt.place;
    doubt.remedy =
        place.parameter.empty()
            ? fmt::format(
                  "Do the same work in both runs, or record both with: numprobe run --exclude {} "
                  "-o RUN -- ...",
                  shell_word(place.module.empty() ? place.op : place.module))
            : fmt::format(
                  "If the other run has it under another name: numprobe compare {} --mapping FILE",
                  kBothRuns);
  }
  return doubt;
}

}  // namespace numprobe
