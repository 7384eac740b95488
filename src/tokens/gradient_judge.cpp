// The rows of gradients, from the loss back. A factor that all tokens share is divided out: ranks
// and micro-batches may apply it later, and the weights' gradients show whether they do.
#include <algorithm>
#include <ranges>

#include "graph/tolerances.h"
#include "tokens/limits.h"
#include "tokens/row_judge.h"

namespace numprobe {
namespace {

class GradientJudge {
 public:
  GradientJudge(Columns& columns, double rounding, double level)
      : columns_(columns),
        pairs_(columns.pairs),
        rounding_(rounding + level),
        floor_(std::min(kTolerances.audit.half_digits * std::sqrt(rounding),
                        kTolerances.audit.meaningful_limit)) {}

  std::optional<TokenFault> judge() && {
    Errors level(pairs_.size(), 0);
    for (const size_t site : columns_.sites[0].children | std::views::reverse) visit(site, level);
    return fault_;
  }

 private:
  void visit(size_t number, Errors& outer) {
    const Site& site = columns_.sites[number];
    judge_boundary(number, Boundary::Kind::kOutputGradient, outer);
    Errors own = outer;
    for (const size_t child : site.children | std::views::reverse) visit(child, own);
    judge_boundary(number, Boundary::Kind::kInputGradient, own);
    raise_to(outer, own);
  }

  void judge_boundary(size_t number, Boundary::Kind kind, Errors& level) {
    const std::vector<Boundary>& boundaries = columns_.sites[number].boundaries;
    const auto boundary = std::ranges::find(boundaries, kind, &Boundary::kind);
    if (fault_ || boundary == boundaries.end()) return;
    if (!factor_) find_factor(number, *boundary);
    const std::optional<Column> column =
        factor_ && !fault_ ? columns_.measure(number, *boundary, *factor_) : std::nullopt;
    if (!column) return;
    std::optional<TokenFault> fault =
        test_column(pairs_, column->errors, expected_errors(pairs_, level, 1, rounding_), floor_)
            .fault;
    if (fault && static_cast<double>(fault->bad_tokens) >=
                     kTolerances.tokens.gradient_share * static_cast<double>(fault->tokens)) {
      fault->boundary = &*boundary;
      fault_ = fault;
    }
    raise_to(level, column->errors);
  }

  // The first gradient is the loss's. Its norms are exact, so they tell each sequence's factor.
  void find_factor(size_t number, const Boundary& boundary) {
    const std::optional<Column> column = columns_.measure(number, boundary);
    if (!column) return;
    const float least =
        static_cast<float>(kTolerances.tokens.least_norm) * median_of(column->golden_norms);
    Errors ratios(pairs_.size(), -1);
    std::map<int64_t, std::pair<size_t, std::vector<float>>>
        sequences;  // The first pair, and ratios.
    for (size_t pair = 0; pair < pairs_.size(); ++pair) {
      if (!(column->golden_norms[pair] > least)) continue;
      ratios[pair] = column->target_norms[pair] / column->golden_norms[pair];
      sequences.try_emplace(pairs_[pair].place.sequence, pair, Errors())
          .first->second.second.push_back(ratios[pair]);
    }
    if (!(median_of(ratios) > 0)) return;
    factor_ = median_of(ratios);
    TokenFault fault{TokenFault::Kind::kWeighting, &boundary};
    fault.limit = floor_ + kTolerances.tokens.median_margin * rounding_;
    fault.affects_prefill = true;
    for (const auto& [first, own] : sequences | std::views::values) {
      const double error = std::abs(median_of(own) / *factor_ - 1);
      fault.tokens += std::ssize(own);
      if (error <= fault.limit || (floor_ > kTolerances.matching.near_result &&
                                   std::ssize(own) < kTolerances.tokens.fewest_tokens))
        continue;
      if (fault.bad_tokens == 0) std::tie(fault.pair, fault.error_out) = std::pair(first, error);
      fault.bad_tokens += std::ssize(own);
    }
    if (fault.bad_tokens > 0) fault_ = fault;
  }

  Columns& columns_;
  const std::vector<TokenPair>& pairs_;
  const double rounding_;
  const double floor_;
  std::optional<float> factor_;
  std::optional<TokenFault> fault_;
};

}  // namespace

std::optional<TokenFault> judge_gradients(Columns& columns, double rounding, double level) {
  return GradientJudge(columns, rounding, level).judge();
}

}  // namespace numprobe
