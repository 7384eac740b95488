// The verdict on two runs. A culprit makes it "diverged". A pass has to be proved: both runs are
// whole, and the audit (audit.cpp) has accounted for every outcome. All else is "incomparable".
#include "judge/verdict.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/shell_word.h"
#include "base/text.h"
#include "judge/doubts.h"

namespace numprobe {
namespace {

// Why the runs cannot be compared at all; empty if they can.
std::string why_unrelated(const Run& golden, const Run& target, const CompareOptions& options,
                          const Totals& totals) {
  if (totals.result.coverage.steps == 0) {
    return fmt::format(
        "The runs have no step in common{}: the golden run's steps are {}, the target's {}.",
        options.steps.text().empty() ? "" : " among " + options.steps.text(),
        format_ranges(golden.steps()), format_ranges(target.steps()));
  }
  if (totals.result.coverage.ranks == 0) return "The runs have no chosen rank in common.";
  if (golden.first().fact("level") == "structure" || target.first().fact("level") == "structure")
    return "A run at level 'structure' holds no values to compare.";
  // Weights may be folded or packed beyond recognition, and the outcomes still agree.
  if (totals.are_other_models() &&
      (totals.unaccounted || !totals.largest || !totals.has_common_work()))
    return "The runs have no parameter of the same shape in common. Are they of the same model?";
  if (!totals.has_common_work() && !totals.largest && !totals.unaccounted)
    return "The runs have no computed value in common. Are they of the same model and batch size?";
  return "";
}

// What a run should have and lacks, as the end of a sentence; empty if it lacks nothing.
std::string missing_steps(const Trace& own, const Trace& other, std::string_view name,
                          const NumberSet& steps) {
  std::vector<int64_t> lacking = other.steps();
  std::erase_if(lacking, [&](int64_t step) { return own.has_step(step) || !steps.contains(step); });
  if (lacking.empty()) return "";
  if (!own.interruption().empty())
    return "a recording ends early. Use --steps to judge the whole steps alone.";
  if (own.fact("ended by") == "exception" && !own.has_step_after(lacking.back()))
    return fmt::format(
        "an exception ended {} before step {}. Use --steps to judge the other steps alone.", name,
        lacking.front());
  return steps.text().empty() ? ""
                              : fmt::format("{} lacks step {}, which --steps asks for.", name,
                                            format_ranges(lacking));
}

// Why the runs are not whole; empty if they are.
std::string why_incomplete(const Run& golden, const Run& target, const std::vector<RankPair>& ranks,
                           const CompareOptions& options, const Totals& totals) {
  constexpr std::string_view kAgrees = "What was compared agrees, but ";
  for (const Run* run : {&golden, &target}) {
    if (std::ranges::any_of(run->missing_ranks(),
                            [&](int64_t rank) { return options.ranks.contains(rank); }))
      return fmt::format("{}a rank is missing.", kAgrees);
  }
  if (totals.has_unfinished_step())
    return fmt::format("{}a recording ends early. Use --steps to judge the whole steps alone.",
                       kAgrees);
  for (const auto& [golden_rank, target_rank] : ranks) {
    const Trace& ours = golden.traces().at(golden_rank);
    const Trace& theirs = target.traces().at(target_rank);
    for (const Trace* trace : {&ours, &theirs}) {
      if (std::ranges::count(trace->gaps(), kCallsNotRecorded, &Gap::what) > 0)
        return fmt::format("{}some calls could not be recorded.", kAgrees);
    }
    for (const std::string& lacks :
         {missing_steps(theirs, ours, "the target", options.steps),
          missing_steps(ours, theirs, "the golden run", options.steps)}) {
      if (!lacks.empty()) return std::string(kAgrees) + lacks;
    }
  }
  return totals.doubt();
}

// For the headline of a pass, if one run has more steps.
std::string common_steps_text(const Run& golden, const Run& target, const NumberSet& choice) {
  const std::vector<int64_t> steps = common_steps(golden, target, choice);
  if (!choice.text().empty() || golden.steps() == target.steps()) return "";
  const bool golden_has_more = golden.steps().size() > steps.size();
  return fmt::format(" in step{} {} (the {} has {})", steps.size() > 1 ? "s" : "",
                     format_ranges(steps), golden_has_more ? "golden run" : "target",
                     format_ranges((golden_has_more ? golden : target).steps()));
}

std::optional<AuditedOutcome> further_off(std::optional<AuditedOutcome> largest,
                                          const TokenReport& tokens) {
  const auto& worst =
      *std::ranges::max_element(tokens.outputs, {}, &TokenReport::OutputError::error);
  if (largest && largest->error >= worst.error) return largest;
  AuditedOutcome outcome;
  outcome.name = fmt::format("the model's output for sequence {}, position {}",
                             worst.token.sequence, worst.token.position);
  outcome.place.step = worst.step;
  outcome.error = worst.error;
  return outcome;
}

std::string parting_text(const TokenReport& tokens) {
  if (tokens.parted.empty()) return "";
  return fmt::format(", up to where {} of {} go on with other tokens{}", tokens.parted.size(),
                     counted(tokens.sequences, "sequence"),
                     tokens.decoded == 0 ? ". No decoded token was compared" : "");
}

void refuse_pass(AuditedOutcome outcome, RunComparison& result) {
  if (const size_t at = outcome.remedy.find(kBothRuns); at != std::string::npos)
    outcome.remedy.replace(at, kBothRuns.size(),
                           shell_word(result.golden) + ' ' + shell_word(result.target));
  result.summary = outcome.problem;
  result.advice.push_back(outcome.remedy);
  result.outcome = std::move(outcome);
}

}  // namespace

void decide_verdict(const Run& golden, const Run& target, const std::vector<RankPair>& ranks,
                    const CompareOptions& options, const TokenComparison* tokens, Totals& totals) {
  RunComparison& result = totals.result;
  const Coverage& coverage = result.coverage;
  result.verdict = Verdict::kIncomparable;
  // Two unrelated models differ everywhere, and no place is to blame for that. Few of their calls
  // pair.
  const bool has_tokens = tokens != nullptr && !tokens->report.outputs.empty();
  if (!has_tokens && totals.are_other_models() &&
      4 * coverage.compared < coverage.at_boundary + coverage.not_compared) {
    if (!result.culprits.empty()) totals.largest.reset();
    result.culprits.clear();
    result.more_culprits = 0;
  }
  if (!result.culprits.empty()) {
    result.verdict = Verdict::kDiverged;
    result.summary =
        options.exact ? "The runs differ in their bits." : "The runs differ by more than rounding.";
    return;
  }
  if (tokens != nullptr && !tokens->doubt.empty() && (tokens->report.regroups || has_tokens)) {
    result.summary = tokens->doubt;
    return result.advice.push_back(tokens->remedy);
  }
  if (!has_tokens || coverage.steps == 0)
    result.summary = why_unrelated(golden, target, options, totals);
  if (result.summary.empty())
    result.summary = why_incomplete(golden, target, ranks, options, totals);
  if (!result.summary.empty()) return;
  if (totals.unaccounted) return refuse_pass(*totals.unaccounted, result);

  const bool regroups = tokens != nullptr && tokens->report.regroups;
  const std::string steps =
      regroups && tokens->covers_all_steps ? "" : common_steps_text(golden, target, options.steps);
  result.outcome = has_tokens ? further_off(totals.largest, tokens->report) : totals.largest;
  if (regroups) {
    result.verdict = Verdict::kEquivalent;
    result.summary = fmt::format("Token by token, the runs differ by rounding only{}{}.", steps,
                                 parting_text(tokens->report));
  } else if (coverage.identical == coverage.values && !totals.numbers_differ) {
    result.verdict = Verdict::kIdentical;
    result.summary =
        fmt::format("Every value that was compared has the same bits in both runs{}.", steps);
  } else if (options.exact) {
    result.summary = "Some values differ in their bits, but where that starts was not recorded.";
  } else {
    result.verdict = Verdict::kEquivalent;
    result.summary = fmt::format(
        "{} differ by rounding only{}.",
        totals.has_other_batches() ? "Weights, gradients and updates" : "The runs", steps);
  }
}

}  // namespace numprobe
