#include "check/graph_judge.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace numprobe {
namespace {

Accuracy widest_spread(const std::vector<Results>& correct, const LabelledTensor& exact,
                       DType dtype, Workers& workers) {
  Accuracy spread;
  for (const Results& run : correct) {
    const TensorView* result = find_result(run, exact.label);
    if (result == nullptr || result->layout.shape != exact.view.layout.shape) continue;
    const Accuracy one = measure_accuracy(*result, exact.view, dtype, workers);
    for (const auto member :
         {&Accuracy::error_squares, &Accuracy::largest_error, &Accuracy::unequal, &Accuracy::lost})
      spread.*member = std::max(spread.*member, one.*member);
  }
  return spread;
}

// How many times the error of a correct run another correct one may have.
constexpr double kSpreadMargin = 4;
// Inductor has its own formulas and orders of summing, which all compute in float32 at least.
constexpr double kWorkingRoundings = 64;

double working_error(DType dtype) {
  return kWorkingRoundings * std::min(info(dtype).roundoff, info(DType::kFloat32).roundoff);
}

double norm_limit(const Accuracy& found, const Accuracy& spread, DType dtype) {
  return std::sqrt(found.unit_squares / 12) + kSpreadMargin * std::sqrt(spread.error_squares) +
         working_error(dtype) * std::sqrt(found.reference_squares);
}

std::optional<Flaw> flaw_in(const Accuracy& found, const Accuracy& spread, DType dtype) {
  constexpr double kElementMargin = 4;
  const auto elements = [](double count) {
    return counted(static_cast<int64_t>(count), "element");
  };
  if (found.lost > kSpreadMargin * spread.lost) {
    return flaw_of(Cause::kNonFinite,
                   fmt::format("It gives NaN or Inf, or loses a mask, in {} where the eager graph "
                               "does not.",
                               elements(found.lost)));
  }
  if (!is_inexact(dtype)) {
    if (found.unequal <= kSpreadMargin * spread.unequal) return std::nullopt;
    return flaw_of(Cause::kNumerics,
                   fmt::format("It differs from the eager graph in {}, and no tie explains that.",
                               elements(found.unequal)));
  }
  const double norm = found.reference_squares > 0 ? std::sqrt(found.reference_squares) : 1;
  const double error = std::sqrt(found.error_squares);
  const double limit = norm_limit(found, spread, dtype);
  Flaw flaw;
  flaw.error = error / norm;
  if (error > limit) {
    flaw.limit = limit / norm;
    flaw.reason = fmt::format(
        "It is {:.3g} times as far from the eager graph in float64 as rounding in {} explains.",
        error / limit, info(dtype).name);
  } else if (found.largest_excess >
             kElementMargin * (kSpreadMargin * spread.largest_error +
                               working_error(dtype) * found.reference_peak)) {
    flaw.reason =
        fmt::format("Single elements are up to {:.3g} away from the eager graph in float64.",
                    found.largest_error);
  } else {
    return std::nullopt;
  }
  return flaw;
}

}  // namespace

GraphJudgement judge_graph(const Results& results, const Results& reference,
                           const std::vector<Results>& correct, Workers& workers) {
  constexpr double kLooseLimit = 1e-4;
  GraphJudgement judgement;
  for (const LabelledTensor& exact : reference) {
    const TensorView* result = find_result(results, exact.label);
    if (result == nullptr || result->dtype == DType::kOpaque) continue;
    std::optional<Flaw> flaw;
    if (result->layout.shape != exact.view.layout.shape) {
      flaw =
          flaw_of(Cause::kShape, fmt::format("Its result has shape {}, and the eager graph's {}.",
                                             to_string(Scalar(result->layout.shape)),
                                             to_string(Scalar(exact.view.layout.shape))));
    } else {
      const Accuracy found = measure_accuracy(*result, exact.view, result->dtype, workers);
      const Accuracy spread = widest_spread(correct, exact, result->dtype, workers);
      flaw = flaw_in(found, spread, result->dtype);
      judgement.is_loose =
          judgement.is_loose ||
          (is_inexact(result->dtype) && norm_limit(found, spread, result->dtype) >
                                            kLooseLimit * std::sqrt(found.reference_squares));
    }
    if (!flaw) continue;
    flaw->label = exact.label;
    judgement.flaws.push_back(std::move(*flaw));
  }
  return judgement;
}

std::vector<int> narrow_down(std::vector<int> nodes,
                             const std::function<bool(const std::vector<int>&)>& shows) {
  constexpr int kMostTrials = 100;
  int trials = 0;
  for (int64_t stretch = (std::ssize(nodes) + 1) / 2; stretch > 0;) {
    const size_t before = nodes.size();
    for (int64_t end = std::ssize(nodes); end > 0 && trials < kMostTrials; end -= stretch) {
      std::vector<int> rest = nodes;
      rest.erase(rest.begin() + std::max<int64_t>(end - stretch, 0), rest.begin() + end);
      if (rest.empty()) continue;
      ++trials;
      if (shows(rest)) nodes = std::move(rest);
    }
    if (stretch == 1 && nodes.size() == before) break;
    stretch = (std::min(stretch, std::ssize(nodes)) + 1) / 2;
  }
  return nodes;
}

}  // namespace numprobe
