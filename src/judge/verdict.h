#pragma once

#include "judge/rank_comparer.h"

namespace numprobe {

// Sets the verdict, the summary and the outcome of `totals.result`, when all steps have been
// judged.
void decide_verdict(const Run& golden, const Run& target, const std::vector<RankPair>& ranks,
                    const CompareOptions& options, const TokenComparison* tokens, Totals& totals);

}  // namespace numprobe
