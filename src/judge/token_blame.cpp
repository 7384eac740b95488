#include "judge/token_blame.h"

#include <algorithm>

namespace numprobe {
namespace {

bool is_stated(const Finding& finding) {
  return finding.cause == Cause::kWeight || finding.cause == Cause::kArgument;
}

// A call's culprit names one operator, so it wins unless the tokens are off before it.
bool comes_first(const Finding& call, const TokenFinding& token, bool regroups) {
  const Place& own = token.finding.place;
  if (call.place.step != own.step) return call.place.step < own.step;
  if ((regroups || token.finding.cause == Cause::kWeight) && !is_stated(call)) return false;
  if (token.finding.cause == Cause::kWeight && call.place.call > own.call) return false;
  const bool is_forward = call.place.phase == Phase::kInput || call.place.phase == Phase::kForward;
  return is_forward && (call.place.rank != own.rank || call.place.call <= token.moment);
}

}  // namespace

void add_tokens(const TokenComparison& tokens, Totals& totals) {
  RunComparison& result = totals.result;
  result.tokens = tokens.report;
  result.notes.insert(result.notes.begin(), tokens.notes.begin(), tokens.notes.end());
  std::vector<Finding>& culprits = result.culprits;
  // Gradients and updates of other tokens differ by right.
  if (tokens.report.regroups && !tokens.doubt.empty() && !tokens.culprit)
    std::erase_if(culprits, [](const Finding& one) { return !is_stated(one); });
  if (!tokens.culprit || (!tokens.culprit->is_sure && culprits.empty() && !totals.unaccounted)) {
    result.tokens->affects_prefill.reset();
    return;
  }
  const Finding& own = tokens.culprit->finding;
  if (!culprits.empty() && comes_first(culprits.front(), *tokens.culprit, tokens.report.regroups)) {
    if (culprits.front().place.step == own.place.step) culprits.front().token = own.token;
    return;
  }
  std::erase_if(culprits, [](const Finding& one) { return !is_stated(one); });
  culprits.insert(culprits.begin(), own);
  result.more_culprits = 0;
}

}  // namespace numprobe
