#include "check/sensitivity.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/shell_word.h"
#include "base/text.h"
#include "trace/run.h"

namespace numprobe {
namespace {

std::string site_of(const Place& place) {
  return fmt::format("{}\n{}\n{}\n{}", place.op, place.module, to_string(place.phase),
                     place.source.brief());
}

double default_threshold(std::string_view perturbation, double roundoff) {
  if (perturbation == "repeat") return 0;
  // A narrow type's kernels round once. Those of float32 add up a rounding for each term.
  const bool is_exact_input = perturbation == "precision" || perturbation == "cpu";
  return is_exact_input && roundoff > info(DType::kFloat32).roundoff ? 4 : 64;
}

Finding finding_for(const SensitiveCall& first, std::string_view perturbation) {
  Finding finding;
  finding.place = first.place;
  finding.cause = perturbation == "repeat" ? Cause::kNonDeterministic : Cause::kSensitive;
  finding.error_in = first.reaction.change_in;
  finding.error_out = first.reaction.change_out;
  finding.repeats = first.above - 1;
  if (std::isinf(first.reaction.change_out)) {
    finding.reason = "Run again, it has NaN or Inf in other places.";
  } else if (perturbation == "repeat") {
    finding.reason = "Two runs on the same inputs differ.";
  } else {
    finding.reason = fmt::format(
        "Its result moves {:.3g} times as far as the change of its inputs and one rounding; the "
        "threshold is {:.3g}.",
        first.reaction.score, first.reaction.threshold);
  }
  return finding;
}

void conclude(Sensitivity& result, const Run& run) {
  std::ranges::stable_sort(result.ranking, std::greater(), [](const SensitiveCall& one) {
    return std::pair(one.above > 0, one.reaction.score);
  });
  result.notes = run.caveats();
  const auto sensitive =
      std::ranges::count_if(result.ranking, [](const SensitiveCall& one) { return one.above > 0; });
  if (result.calls == 0) {
    result.summary = result.perturbation.empty()
                         ? "The run was recorded without --perturb."
                         : "No call was perturbed in the chosen steps after the warm-up.";
  } else if (sensitive == 0) {
    result.verdict = SensitivityVerdict::kSteady;
    result.summary = "No call is past its threshold.";
  } else {
    result.verdict = SensitivityVerdict::kSensitive;
    result.summary =
        fmt::format("Past their threshold: {} in the model.", counted(sensitive, "place"));
    result.culprit = finding_for(result.ranking[0], result.perturbation);
    const Place& place = result.culprit->place;
    result.advice.push_back(fmt::format(
        "See whether it matters to the loss: train with --perturb precision --fix --include {}",
        shell_word(place.module.empty() ? place.op : place.module)));
  }
}

}  // namespace

std::vector<Reaction> ReactionJudge::judge(const Trace& trace, const Step& step) {
  constexpr double kLearnedMargin = 4;
  if (std::ssize(first_steps_) < warmup_ && std::ranges::count(first_steps_, step.number) == 0)
    first_steps_.push_back(step.number);
  const bool is_warming = std::ranges::count(first_steps_, step.number) > 0;
  const std::string_view perturbation = trace.fact("perturbation");
  std::vector<Reaction> reactions;
  for (const Call& call : step.calls) {
    if (call.name != kPerturbationCall || call.forward == 0) continue;
    const auto number = [&](std::string_view name) {
      const Slot* slot = find_slot(call.inputs, name);
      return slot != nullptr ? as_number(slot->scalar).value_or(0) : 0;
    };
    Reaction& reaction =
        reactions.emplace_back(Reaction{call.forward, number("change_in"), number("change_out"),
                                        static_cast<int64_t>(number("output")), 0, 0});
    reaction.score = reaction.change_out > 0
                         ? reaction.change_out / (reaction.change_in + number("roundoff"))
                         : 0;
    reaction.threshold = default_threshold(perturbation, number("roundoff"));
    if (warmup_ == 0) continue;
    const std::string site = site_of(place_of(step, call.forward));
    if (is_warming) {
      if (std::isfinite(reaction.score)) learned_[site] = std::max(learned_[site], reaction.score);
      reaction.threshold = HUGE_VAL;
    } else if (const auto found = learned_.find(site); found != learned_.end()) {
      reaction.threshold =
          kLearnedMargin * std::max(found->second, reaction.threshold > 0 ? 1.0 : 0.0);
    }
  }
  return reactions;
}

std::string_view to_string(SensitivityVerdict verdict) {
  constexpr std::array kVerdicts{"steady", "sensitive", "inconclusive"};
  return kVerdicts[static_cast<size_t>(verdict)];
}

Sensitivity rank_sensitivity(const std::filesystem::path& path, const NumberSet& steps,
                             int64_t warmup, const Progress& progress) {
  const Run run(path);
  Sensitivity result;
  result.run = path.string();
  result.perturbation = run.first().fact("perturbation");
  ReactionJudge judge(warmup);
  std::map<std::string, size_t> sites;
  const std::vector<int64_t> numbers = run.steps();
  for (const int64_t& number : numbers) {
    if (!steps.contains(number)) continue;
    if (progress)
      progress(static_cast<double>(&number - numbers.data()) / static_cast<double>(numbers.size()));
    ++result.steps;
    for (const Trace& trace : run.traces() | std::views::values) {
      const Step step = trace.has_step(number) ? trace.load(number) : Step{};
      for (const Reaction& reaction :
           trace.has_step(number) ? judge.judge(trace, step) : std::vector<Reaction>{}) {
        if (std::isinf(reaction.threshold)) continue;
        const Place place = place_of(step, reaction.call);
        const auto [known, is_new] = sites.try_emplace(site_of(place), result.ranking.size());
        if (is_new) result.ranking.push_back({place, reaction});
        SensitiveCall& site = result.ranking[known->second];
        if (reaction.score > site.reaction.score)
          std::tie(site.place, site.reaction) = std::pair(place, reaction);
        ++site.calls;
        ++result.calls;
        site.above += reaction.score > reaction.threshold ? 1 : 0;
      }
    }
  }
  conclude(result, run);
  return result;
}

}  // namespace numprobe
