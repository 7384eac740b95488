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
  const bool is_packing = token.finding.cause == Cause::kWeight;
  if (call.cause == Cause::kBatching || (is_packing && !is_stated(call))) return false;
  if (call.place.rank == own.rank && call.place.call != 0)
    return call.place.call <= (is_packing ? own.call : token.moment);
  const bool is_forward = call.place.phase == Phase::kInput || call.place.phase == Phase::kForward;
  return is_forward && (!regroups || is_stated(call));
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
