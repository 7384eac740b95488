#include "analysis/blame/gain_test.h"

#include <algorithm>
#include <cmath>

#include "analysis/operator_kind.h"

namespace numprobe {
namespace {

double gain_of(const Evidence& evidence, const Link& link) {
  const double golden = evidence.golden.size(link.golden).norm;
  const double target = evidence.target.size(link.target).norm;
  return golden == target ? 0 : std::abs(std::log(target / golden));
}

}  // namespace

bool keeps_gain(const Call& call) {
  using enum OperatorKind;
  const OperatorKind kind = kind_of(call.name);
  const bool divides_by_scalar = kind == kQuotient && tensors_in(call.inputs).size() == 1;
  return kind == kCopy || kind == kSum || kind == kProduct || kind == kSmooth ||
         kind == kSmoothBackward || kind == kKinkedBackward || kind == kContraction ||
         kind == kConvolutionBackward || kind == kPower || divides_by_scalar;
}

bool has_unexplained_gain(const Evidence& evidence, const Link& result,
                          std::span<const Link* const> inputs, double expected) {
  constexpr double kFewestElements = 16;
  constexpr double kDeviations = 3;
  constexpr double kMostError = 0.5;
  constexpr double kHighestDegree = 3;
  const Magnitude& size = evidence.golden.size(result.golden);
  const DType dtype = coarser(evidence.sides.golden.values[result.golden].dtype,
                              evidence.sides.target.values[result.target].dtype);
  if (size.peak == 0 || !is_inexact(dtype) || evidence.circumstances.exact ||
      result.measure.error() <= evidence.noise_limit(result) ||
      !evidence.sides.target.values[result.target].has_exact_extremes) {
    return false;
  }
  // A few outliers that make up the norm count as just so many elements.
  const double elements = std::pow(size.norm / size.peak, 2);
  if (elements < kFewestElements) return false;
  // A matrix product amplifies signal and error along the same directions.
  const OperatorKind kind = kind_of(
      evidence.sides.target.calls[evidence.sides.target.values[result.target].producer].name);
  const double aligned =
      kind == OperatorKind::kContraction || kind == OperatorKind::kConvolutionBackward ? 1.5 : 0.3;
  double explained = 4 * rounding_error(size, dtype) / size.norm + expected * expected +
                     expected * (aligned + kDeviations / std::sqrt(elements));
  for (const Link* input : inputs) {
    if (input == nullptr || !input->measure.is_known() || input->measure.specials_differ)
      return false;
    explained += kHighestDegree * gain_of(evidence, *input);
  }
  return explained < kMostError && gain_of(evidence, result) > explained;
}

}  // namespace numprobe
