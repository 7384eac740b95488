#include "judge/norm_test.h"

#include <algorithm>
#include <cmath>

#include "graph/tolerances.h"

namespace numprobe {
namespace {

double norm_change(const StepDiff& diff, const Link& link) {
  const double golden = diff.golden.size(link.golden).norm;
  const double target = diff.target.size(link.target).norm;
  return golden == target ? 0 : std::abs(std::log(target / golden));
}

}  // namespace

bool suits_norm_test(const Graph& step, CallId call) {
  using enum OperatorKind;
  const OperatorKind kind = step.op(call).kind;
  const bool divides_by_scalar =
      kind == kQuotient && tensors_in(step.calls[call].inputs).size() == 1;
  return kind == kCopy || kind == kSum || kind == kProduct || kind == kSmooth ||
         kind == kSmoothBackward || kind == kKinkedBackward || kind == kContraction ||
         kind == kConvolutionBackward || kind == kPower || divides_by_scalar;
}

bool has_unexplained_norm(const StepDiff& diff, const Link& result,
                          std::span<const Link* const> inputs, double expected) {
  const Magnitude& size = diff.golden.size(result.golden);
  const DType dtype = coarser(diff.sides.golden.values[result.golden].dtype,
                              diff.sides.target.values[result.target].dtype);
  if (size.peak == 0 || !is_inexact(dtype) || diff.context.exact ||
      result.measure.error() <= diff.noise_limit(result) ||
      !diff.sides.target.values[result.target].has_exact_extremes) {
    return false;
  }
  // A few outliers that make up the norm count as just so many elements.
  const double elements = std::pow(size.norm / size.peak, 2);
  if (elements < kTolerances.norm_test.fewest_elements) return false;

  const OperatorKind kind =
      diff.sides.target.op(diff.sides.target.values[result.target].producer).kind;
  const double aligned =
      kind == OperatorKind::kContraction || kind == OperatorKind::kConvolutionBackward
          ? kTolerances.norm_test.aligned_in_products
          : kTolerances.norm_test.aligned;
  double explained = kTolerances.rounding.result_margin * rounding_error(size, dtype) / size.norm +
                     expected * expected +
                     expected * (aligned + kTolerances.norm_test.deviations / std::sqrt(elements));
  for (const Link* input : inputs) {
    if (input == nullptr || !input->measure.is_known() || input->measure.specials_differ)
      return false;
    explained += kTolerances.norm_test.highest_degree * norm_change(diff, *input);
  }
  return explained < kTolerances.norm_test.most_explained && norm_change(diff, result) > explained;
}

}  // namespace numprobe
