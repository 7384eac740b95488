#include "analysis/advice.h"

#include <fmt/core.h>

#include "analysis/shell_word.h"

namespace numprobe {
namespace {

std::string_view remedy(Cause cause) {
  switch (cause) {
    case Cause::kInput:
      return "Give both runs the same batches in the same order: seed the sampler, or save one "
             "batch.";
    case Cause::kWeight:
      return "Check how this tensor is initialised, converted or loaded.";
    case Cause::kArgument:
    case Cause::kShape:
      return "Give it the same argument in both runs; a default or a configuration file may "
             "differ.";
    case Cause::kNumerics:
    case Cause::kUpdate:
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

std::string options_to_keep(const Place& place) {
  return fmt::format("--tensors {} --steps {}",
                     shell_word(place.module.empty() ? place.op : place.module), place.step);
}

}  // namespace

void advise(Comparison& result, const std::optional<MeasuredCall>& closest_call) {
  // A sketch can be off by this factor, so a verdict nearer to the limit may go either way.
  constexpr double kSketchError = 1.4;
  if (!result.culprits.empty()) {
    const Finding& culprit = result.culprits.front();
    const Place& place = culprit.place;
    const bool lacks_apis = !place.entry.empty() &&
                            (culprit.cause == Cause::kInside || culprit.cause == Cause::kUnseen);
    result.advice.emplace_back(lacks_apis ? "Dump at level mix with risk_level ALL, or through "
                                            "numprobe.msprobe, which records every operator."
                                          : remedy(culprit.cause));
    if (place.call != 0) {
      result.advice.push_back(
          fmt::format("See the call: numprobe show {} --step {} --rank {} --call {}",
                      shell_word(result.target), place.step, place.rank, place.call));
    }
    const bool is_near_limit = culprit.cause != Cause::kArgument && culprit.error_limit &&
                               culprit.error_out < *culprit.error_limit * kSketchError;
    if (place.entry.empty() && !culprit.exact &&
        (is_near_limit || culprit.cause == Cause::kNumerics)) {
      result.advice.push_back(fmt::format("{} Record both runs with {}",
                                          is_near_limit
                                              ? "This is too near the limit for sketches to settle."
                                              : "For exact measures:",
                                          options_to_keep(place)));
    }
  } else if (closest_call && closest_call->place.entry.empty() && !closest_call->measure.exact &&
             closest_call->measure.relative() * kSketchError > closest_call->error_limit) {
    result.advice.push_back(
        fmt::format("{} is too near its limit for sketches to settle. Record both runs with {}",
                    describe(closest_call->place), options_to_keep(closest_call->place)));
  }
}

}  // namespace numprobe
