#include "judge/advice.h"

#include <fmt/core.h>

#include "base/shell_word.h"
#include "graph/tolerances.h"

namespace numprobe {
namespace {

std::string_view remedy(Cause cause, Phase phase) {
  switch (cause) {
    case Cause::kInput:
      return phase == Phase::kInput
                 ? "Give both runs the same batches in the same order: seed the sampler, or save "
                   "one batch."
                 : "Find where this tensor is made: before the recording, or in the step before.";
    case Cause::kWeight:
      return "Check how this tensor is initialised, converted or loaded.";
    case Cause::kArgument:
    case Cause::kShape:
      return "Give it the same argument in both runs; a default or a configuration file may "
             "differ.";
    case Cause::kUpdate:
      return "Check how the optimizer's state is made and loaded. Then run the step in float64 to "
             "see which side is right.";
    case Cause::kNumerics:
      return "Run this call in higher precision or on the CPU to see which side is right.";
    case Cause::kNonFinite:
      return "`numprobe nan` on the run that has them shows how they were born.";
    case Cause::kRandom:
      return "Seed both runs alike and keep the generator's state when checkpointing. Across "
             "devices, turn dropout off.";
    case Cause::kInside:
    case Cause::kUnseen:
      return "Record this part at level 'operator', uncompiled, with nothing in it excluded.";
    case Cause::kOneSided:
      return "Look for a detach(), a no_grad(), a frozen parameter or a skipped optimizer step.";
    case Cause::kPrecision:
      return "Compute the angles in float32, outside autocast, and cast only the sine and cosine.";
    case Cause::kBatching:
      return "Divide the summed loss by the count over the whole batch, not by that of each part.";
    case Cause::kReplicas:
      return "If this tensor is a shard and no replica, declare that with the `sharding` option.";
    default:
      return "Compare the two versions of the code around this line.";
  }
}

std::string_view remedy_for_tokens(Cause cause) {
  if (cause == Cause::kInput) return "Give each token the same position and input in both runs.";
  return cause == Cause::kInside ? "Compare what this module does in the two runs, and the masks, "
                                   "positions and cached values that it is given."
                                 : remedy(cause, Phase::kForward);
}

std::string options_to_keep(const Place& place) {
  return fmt::format("--tensors {} --steps {}",
                     shell_word(place.module.empty() ? place.op : place.module), place.step);
}

}  // namespace

void advise(RunComparison& result, const std::optional<MeasuredCall>& nearest_to_limit,
            const Reader& reader) {
  if (!result.culprits.empty()) {
    const Finding& culprit = result.culprits.front();
    const Place& place = culprit.place;
    const bool is_unseen_import = !place.entry.empty() && (culprit.cause == Cause::kInside ||
                                                           culprit.cause == Cause::kUnseen);
    result.advice.emplace_back(is_unseen_import ? reader.advice_on_unseen_work
                               : culprit.token  ? remedy_for_tokens(culprit.cause)
                                                : remedy(culprit.cause, place.phase));
    if (place.call != 0) {
      result.advice.push_back(
          fmt::format("See the call: numprobe show {} --step {} --rank {} --call {}",
                      shell_word(result.target), place.step, place.rank, place.call));
    }
    const bool is_near_limit =
        culprit.cause != Cause::kArgument && !culprit.token && culprit.error_limit &&
        culprit.error_out < *culprit.error_limit * kTolerances.measuring.sketch_error;
    if (place.entry.empty() && !culprit.exact &&
        (is_near_limit || culprit.cause == Cause::kNumerics)) {
      result.advice.push_back(fmt::format("{} Record both runs with {}",
                                          is_near_limit
                                              ? "This is too near the limit for sketches to settle."
                                              : "For exact measures:",
                                          options_to_keep(place)));
    }
  } else if (result.verdict == Verdict::kEquivalent && nearest_to_limit &&
             nearest_to_limit->place.entry.empty() && !nearest_to_limit->measure.exact &&
             nearest_to_limit->measure.relative() * kTolerances.measuring.sketch_error >
                 nearest_to_limit->error_limit) {
    result.advice.push_back(
        fmt::format("{} is too near its limit for sketches to settle. Record both runs with {}",
                    describe(nearest_to_limit->place), options_to_keep(nearest_to_limit->place)));
  }
}

}  // namespace numprobe
