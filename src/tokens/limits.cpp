#include "tokens/limits.h"

#include <algorithm>

#include "graph/tolerances.h"

namespace numprobe {
namespace {

constexpr Tolerances::Tokens kTokens = kTolerances.tokens;

// Attention passes on the error of any earlier token in full. In an encoder later ones count too.
void add_other_tokens(const std::vector<TokenPair>& pairs, Errors& errors) {
  std::vector<std::pair<double, double>> sequences;  // Squares, and their count.
  Errors largest(errors);
  for (size_t pair = 0; pair < pairs.size(); ++pair) {
    const auto sequence = static_cast<size_t>(pairs[pair].place.sequence);
    sequences.resize(std::max(sequences.size(), sequence + 1));
    sequences[sequence].first += double{errors[pair]} * errors[pair];
    ++sequences[sequence].second;
    if (pairs[pair].previous >= 0)
      largest[pair] = std::max(largest[pair], largest[static_cast<size_t>(pairs[pair].previous)]);
  }
  for (auto& [squares, count] : sequences) squares = std::sqrt(squares / std::max(count, 1.0));
  for (size_t pair = 0; pair < pairs.size(); ++pair) {
    const double typical = sequences[static_cast<size_t>(pairs[pair].place.sequence)].first;
    errors[pair] = static_cast<float>(
        std::max({double{errors[pair]}, typical, largest[pair] / kTokens.median_margin}));
  }
}

// Returns the score past which a token is bad; infinite if the tokens pass.
double threshold_of(const Errors& scores, double& share_of_limit) {
  int64_t tokens = 0;
  int64_t past = 0;
  int64_t raised = 0;
  double worst = 0;
  for (const float score : scores) {
    tokens += score >= 0 ? 1 : 0;
    past += score > kTokens.margin ? 1 : 0;
    raised += score > kTokens.decile_margin ? 1 : 0;
    worst = std::max<double>(worst, score);
  }
  const bool may_have_outliers =
      static_cast<double>(past) <= kTokens.outlying_share * static_cast<double>(tokens) &&
      kTokens.outlying_share * static_cast<double>(tokens) >= 1;
  const double median = tokens >= kTokens.fewest_tokens ? median_of(scores) : 0;
  const double alone = worst / (kTokens.margin * (may_have_outliers ? kTokens.outlying : 1));
  if (median > kTokens.median_margin)
    return std::clamp(median / 10, kTokens.median_margin, kTokens.margin);
  if (10 * raised > tokens && raised >= kTokens.fewest_tokens) return kTokens.decile_margin;
  if (alone > 1) return kTokens.margin;
  share_of_limit = std::max({share_of_limit, alone, median / kTokens.median_margin});
  return HUGE_VAL;
}

}  // namespace

Errors expected_errors(const std::vector<TokenPair>& pairs, const Errors& level, float gain,
                       double rounding) {
  // A sketch may make one token's error seem far smaller than it is.
  const float typical = median_of(level, 1);
  Errors expected(level.size());
  std::ranges::transform(level, expected.begin(),
                         [&](float own) { return std::max(own, typical); });
  if (gain > 0) add_other_tokens(pairs, expected);
  for (float& error : expected)
    error = std::max(gain, 1.0F) * (error + static_cast<float>(rounding));
  return expected;
}

ColumnTest test_column(const std::vector<TokenPair>& pairs, const Errors& errors,
                       const Errors& expected, double floor) {
  // A fault in a cache shows in decoded tokens alone, however few they are.
  std::array<Errors, 2> scores{Errors(errors.size(), -1), Errors(errors.size(), -1)};
  const auto score_of = [&](size_t pair) -> float& {
    return scores[pairs[pair].is_decoded ? 1 : 0][pair];
  };
  for (size_t pair = 0; pair < errors.size(); ++pair) {
    if (errors[pair] >= 0)
      score_of(pair) = errors[pair] > floor ? errors[pair] / expected[pair] : 0;
  }
  ColumnTest test;
  const std::array thresholds{threshold_of(scores[0], test.share_of_limit),
                              threshold_of(scores[1], test.share_of_limit)};
  if (std::isinf(std::min(thresholds[0], thresholds[1]))) return test;
  TokenFault& fault = test.fault.emplace();
  fault.affects_prefill = std::isfinite(thresholds[0]);
  for (size_t pair = 0; pair < errors.size(); ++pair) {
    fault.tokens += errors[pair] >= 0 ? 1 : 0;
    if (score_of(pair) <= thresholds[pairs[pair].is_decoded ? 1 : 0]) continue;
    if (fault.bad_tokens++ == 0 || pairs[pair].place < pairs[fault.pair].place) fault.pair = pair;
  }
  double threshold = thresholds[pairs[fault.pair].is_decoded ? 1 : 0];
  // Beside a bad token, a smaller error is no chance either.
  for (int32_t before = pairs[fault.pair].previous;
       before >= 0 && score_of(static_cast<size_t>(before)) > kTokens.median_margin;
       before = pairs[fault.pair].previous) {
    fault.pair = static_cast<size_t>(before);
    threshold = kTokens.median_margin;
    ++fault.bad_tokens;
  }
  fault.error_in = expected[fault.pair];
  fault.error_out = errors[fault.pair];
  fault.limit = std::max(floor, threshold * fault.error_in);
  return test;
}

}  // namespace numprobe
