#include "judge/followed_report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "trace/following.h"

namespace numprobe {
namespace {

bool passes(const Comparison& result) {
  return result.verdict == Verdict::kIdentical || result.verdict == Verdict::kEquivalent;
}

std::string as_clause(std::string sentence) {
  sentence[0] = static_cast<char>(std::tolower(sentence[0]));
  return sentence;
}

// No error leads to another, so the largest comes first. Other batches explain any.
void rank(Totals& totals, FollowedReport& report) {
  RunComparison& result = totals.result;
  for (const auto& [module, error] : totals.own_errors) report.ranking.push_back(error);
  std::ranges::stable_sort(report.ranking, std::greater(), &OwnError::error);
  std::ranges::stable_sort(result.culprits, std::greater(), [&](const Finding& culprit) {
    const auto own = totals.own_errors.find(culprit.place.module);
    const bool is_of_module =
        culprit.place.phase != Phase::kOptimizer && own != totals.own_errors.end();
    return std::pair(culprit.place.phase == Phase::kInput, is_of_module ? own->second.error : 0);
  });
  const int64_t faulty = std::ranges::count(report.ranking, true, &OwnError::is_faulty);
  result.summary =
      result.verdict == Verdict::kDiverged && faulty > 0
          ? fmt::format("On the golden inputs, {} by more than rounding.",
                        counted(faulty, "module") + (faulty == 1 ? " differs" : " differ"))
          : "With each module on the golden inputs: " + as_clause(result.summary);
}

void confirm(Totals& totals, FollowedReport& report) {
  RunComparison& result = totals.result;
  for (auto& [module, finding] : totals.substituted)
    report.substituted.push_back(std::move(finding));
  const std::string replaced = fmt::format(
      "with {} results replaced", std::max(report.substituted.size(), report.substitutes.size()) > 1
                                      ? "these modules'"
                                      : "this module's");
  report.is_confirmed = passes(result) && !report.substituted.empty();
  if (report.is_confirmed) {
    result.verdict = Verdict::kEquivalent;
    result.summary = fmt::format("The culprit is confirmed: {}, the runs agree.", replaced);
  } else if (passes(result)) {
    result.summary = fmt::format(
        "The runs agree {}, but its own were within rounding too. No culprit was found there.",
        replaced);
  } else if (result.verdict == Verdict::kDiverged) {
    result.summary = fmt::format("Even {}, the runs differ by more than rounding.", replaced);
  } else {
    result.summary = fmt::format("Even {}: {}", replaced, as_clause(result.summary));
  }
}

}  // namespace

std::vector<std::string> substitutes_of(const Trace& trace) {
  std::vector<std::string> patterns;
  for (const auto line : trace.fact(kSubstituteFact) | std::views::split('\n'))
    patterns.emplace_back(line.begin(), line.end());
  return patterns;
}

void report_following(const Run& target, Totals& totals) {
  if (target.first().fact(kFollowFact).empty()) return;
  RunComparison& result = totals.result;
  FollowedReport& report = result.followed.emplace();
  report.substitutes = substitutes_of(target.first());
  for (const auto& [rank, trace] : target.traces()) {
    for (const Gap& gap : trace.gaps())
      report.free_calls += gap.what.starts_with(kFreeCallsGap) ? gap.count : 0;
  }
  report.substitutes.empty() ? rank(totals, report) : confirm(totals, report);
  for (const std::string& pattern : report.substitutes) {
    if (!totals.used_patterns.contains(pattern))
      result.notes.insert(result.notes.begin(),
                          fmt::format("substitute '{}' matched no module.", pattern));
  }
}

void report_tolerated(const CompareOptions& options, Totals& totals) {
  RunComparison& result = totals.result;
  std::vector<std::string> used;
  for (const auto& [pattern, error] : options.tolerated) {
    if (totals.used_patterns.contains(pattern)) {
      used.push_back(fmt::format("{:.3g}% in '{}'", 100 * error, pattern));
    } else {
      result.notes.insert(
          result.notes.begin(),
          fmt::format("tolerate '{}' matched no module, operator or parameter.", pattern));
    }
  }
  if (used.empty() || result.verdict == Verdict::kIdentical) return;
  result.summary += fmt::format(" That is apart from the tolerated {}.", fmt::join(used, " and "));
}

}  // namespace numprobe
