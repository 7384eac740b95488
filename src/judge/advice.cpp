#include "judge/advice.h"

#include <fmt/format.h>

#include "base/shell_word.h"
#include "graph/kernel_precision.h"
#include "graph/tolerances.h"
#include "trace/compiled.h"
#include "trace/following.h"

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
      return "`numprobe nan` on the run that has them names the call that first makes them.";
    case Cause::kRandom:
      return "Seed both runs alike and keep the generator's state when checkpointing. Across "
             "devices, turn dropout off.";
    case Cause::kUnseen:
      return "Record this part at level 'operator', uncompiled, with nothing in it excluded. If it "
             "was, look for a kernel here that writes with no operator, as those of Triton do.";
    case Cause::kInside:
      return "Record this part at level 'operator', uncompiled, with nothing in it excluded.";
    case Cause::kOneSided:
      return "Look for a detach(), a no_grad(), a frozen parameter or a skipped optimizer step.";
    case Cause::kPrecision:
      return "Compute the angles in float32, outside autocast, and cast only the sine and cosine.";
    case Cause::kBatching:
      return "Divide the summed loss by the count over the whole batch, not by that of each part.";
    case Cause::kTolerance:
      return "Give this layer more bits or finer scales, or leave it in higher precision.";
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

// For a product of float32 matrices that is off as if its inputs had been cut to 11 bits.
void suggest_narrow_kernels(RunComparison& result, const Reader& reader) {
  const Finding& culprit = result.culprits.front();
  const double roundoff = info(DType::kFloat16).roundoff;
  const KernelPrecision narrow{roundoff, roundoff, roundoff};
  // A dump's statistics show only a lower bound of the error.
  const bool is_bound = !culprit.place.entry.empty() && !culprit.error_limit;
  if (culprit.cause != Cause::kNumerics || (!is_bound && culprit.error_out < roundoff / 16) ||
      culprit.error_out > 2 * roundoff ||
      narrow.roundoff_in(Operators(reader.dialects).named(culprit.place.op)) == 0)
    return;
  result.advice.emplace_back(
      "The error has the size of TF32 or HF32, which CUDA and Ascend use for float32 convolutions "
      "unless told not to. Neither run says that it did. Set allow_tf32 or allow_hf32 to False on "
      "the device, and record again.");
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
    suggest_narrow_kernels(result, reader);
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
      result.advice.push_back(
          fmt::format("{} Record both runs with {}",
                      is_near_limit ? "The error is an estimate, and too near the limit to be sure."
                                    : "To see the error element by element:",
                      options_to_keep(place)));
    }
  } else if (result.verdict == Verdict::kEquivalent && nearest_to_limit &&
             nearest_to_limit->place.entry.empty() && !nearest_to_limit->measure.exact &&
             nearest_to_limit->measure.relative() * kTolerances.measuring.sketch_error >
                 nearest_to_limit->error_limit) {
    result.advice.push_back(
        fmt::format("The error of {} is an estimate, and too near its limit to be sure. Record "
                    "both runs with {}",
                    describe(nearest_to_limit->place), options_to_keep(nearest_to_limit->place)));
  }
}

void advise_on_compiled(RunComparison& result, const Run& golden, const Run& target) {
  const Run& run = target.first().fact(kCompiledFact).empty() ? golden : target;
  const std::string_view seen = run.first().fact(kCompiledFact);
  if (seen.empty() || result.culprits.empty()) return;
  const Cause cause = result.culprits.front().cause;
  if (cause != Cause::kInside && cause != Cause::kUnseen) return;
  if (seen == kSeenAtBoundary) {
    result.advice.insert(result.advice.begin(),
                         "To find the module inside a compiled graph, record with --compiled "
                         "modules.");
  }
  result.advice.push_back("To see whether the compiler is at fault: numprobe check " +
                          shell_word(run.path().string()));
}

void advise_following(RunComparison& result, const Run& golden, const Run& target) {
  const Place* place = result.culprits.empty() ? nullptr : &result.culprits.front().place;
  const bool can_confirm = place != nullptr && !place->module.empty() &&
                           (place->phase == Phase::kForward || place->phase == Phase::kBackward);
  const bool is_drowned = result.verdict == Verdict::kIncomparable && result.outcome &&
                          result.outcome->is_narrow && !result.followed;
  if (!(can_confirm || is_drowned) || golden.first().is_imported() ||
      target.first().is_imported() || (result.tokens && result.tokens->regroups) ||
      (result.followed && result.followed->substitutes.empty()))
    return;
  // Only modules that are called can be given other tensors.
  for (const Run* run : {&golden, &target}) {
    if (!run->first().fact(kCompiledFact).empty() ||
        run->first().fact("framework").starts_with("ONNX"))
      return;
  }
  const auto beside = [](const Run& run, std::string_view suffix) {
    const std::filesystem::path path = (run.path() / "").parent_path();
    return shell_word(path.string().append(suffix));
  };
  const std::string steps = fmt::format(
      "--steps {}",
      format_ranges(common_steps(
          golden, target,
          NumberSet::parse(
              fmt::format("0-{}", place != nullptr ? place->step : result.outcome->place.step),
              "steps"))));
  const bool is_followable = !golden.first().fact(kFollowableFact).empty();
  const std::string kept = beside(golden, is_followable ? "" : "-kept");
  const std::string own = beside(target, can_confirm ? "-substituted" : "-followed");
  std::string substitutes;
  for (const std::string& pattern :
       result.followed ? result.followed->substitutes : std::vector<std::string>())
    substitutes += " --substitute " + shell_word(pattern);
  if (can_confirm) substitutes += " --substitute " + shell_word(place->module);
  std::vector<std::string> commands;
  if (!is_followable)
    commands.push_back(
        fmt::format("numprobe run -o {} {} --for-follow -- GOLDEN_COMMAND", kept, steps));
  commands.push_back(fmt::format("numprobe run -o {} {} --follow {}{} -- TARGET_COMMAND", own,
                                 steps, kept, substitutes));
  commands.push_back(fmt::format("numprobe compare {} {}", kept, own));
  result.advice.emplace_back(
      can_confirm ? "To confirm it, replace this module's results by the golden ones:"
                  : "Or judge each module on the golden inputs:");
  for (const std::string& command : commands) result.advice.push_back("  " + command);
}

}  // namespace numprobe
