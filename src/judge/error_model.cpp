#include "judge/error_model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "graph/tolerances.h"
#include "judge/propagation.h"

namespace numprobe {
namespace {

using enum OperatorKind;

double roundoff(DType dtype) {
  const double unit = info(dtype).roundoff;
  return unit <= info(DType::kFloat32).roundoff ? kTolerances.rounding.kernel_ulps * unit
                                                : unit / 2;
}

// The precision in which an operator of this kind holds its inputs and partial results.
double working_roundoff(const OperatorResult& result, OperatorKind kind) {
  const double storage = roundoff(result.coarsest);
  const double accumulator = std::min(storage, roundoff(DType::kFloat32));
  const double chosen = result.kernels.roundoff_in(result.op);
  switch (kind) {
    case kContraction:
    case kContractionBackward:
      return std::max(accumulator, chosen);
    case kAttention:
    case kAttentionBackward:
    case kGeneric:
    case kProportional:
    case kScatter:
    case kNormalizationBackward:
    case kDerivative:
      return std::max(storage, chosen);
    case kCopy:
    case kSelect:
    case kDiscrete:
      return 0;
    default:
      return accumulator;
  }
}

// A choice among candidates may flip where they are within the inputs' error of each other.
Allowance allowance_for_choice(const OperatorResult& result, const Magnitude& size) {
  double relative = result.scalar_error;
  for (const OperatorInput& input : result.inputs) {
    if (input.error > 0) relative += input.size.norm > 0 ? input.error / input.size.norm : 1;
  }
  // Indices that come with values are judged by those: equal values may be listed in any order.
  const bool accompanies_values = &result.output != result.call.outputs.data();
  if (relative == 0) return {0, accompanies_values ? kUnbounded : 0};
  const double flips =
      std::min(relative * kTolerances.propagation.flips_per_error, 1.0) * size.count;
  const double step = result.output_type == DType::kBool ? 1 : std::max(2 * size.peak, 1.0);
  const bool is_unbounded = accompanies_values ||
                            size.count < kTolerances.propagation.few_choices ||
                            relative > kTolerances.propagation.linear_range;
  if (flips < kTolerances.propagation.unlikely_flips)
    return {0, is_unbounded ? kUnbounded : kTolerances.measuring.sketch_error * step};
  return {std::sqrt(flips / kTolerances.propagation.flips_per_error) * step / 4,
          is_unbounded ? kUnbounded : 2 * step * std::sqrt(flips + 2)};
}

// In an activation's exponential tail, an absolute error going in is a relative one coming out.
double tail_error(const OperatorResult& result) {
  if (result.inputs.empty() || result.inputs[0].size.count == 0) return 0;
  const OperatorInput& x = result.inputs[0];
  return x.error * std::min(1.0, result.size.norm / std::sqrt(x.size.count));
}

// In a followed run, if the inputs are off by no more than recent casts to 16 bits, and a formula
// says what the operator makes of such noise.
std::optional<double> margin_for_fresh_errors(const OperatorResult& result) {
  const Tolerances::Following& following = kTolerances.following;
  const double unit = info(result.coarsest).roundoff;
  const OperatorKind kind = result.op.kind == kDerivative ? result.op.forward.kind : result.op.kind;
  const auto is_fresh = [&](const OperatorInput& input) {
    return is_saved_mean(input.name) ||
           input.error <= following.fresh_roundings * unit * input.size.norm;
  };
  // These kernels may sum the gradient of a weight in the 16-bit type.
  const bool sums_narrowly = (kind == kNormalizationBackward || result.op.kind == kDerivative) &&
                             !result.inputs.empty() &&
                             result.size.count < result.inputs[0].size.count;
  if (!result.is_followed || unit <= info(DType::kFloat32).roundoff || kind == kGeneric ||
      kind == kIllConditioned || kind == kScatter || sums_narrowly || result.call.has(kView) ||
      !std::ranges::all_of(result.inputs, is_fresh))
    return std::nullopt;
  constexpr std::array kElementwise{kCopy,           kSum,           kProduct, kSmooth,
                                    kSmoothBackward, kKinkedBackward};
  return std::ranges::count(kElementwise, kind) > 0 ? following.margin : following.summed_margin;
}

}  // namespace

double rounding_error(const Magnitude& size, DType dtype) {
  // Accelerators flush subnormal float32 and bfloat16 to zero.
  const DTypeInfo& type = info(dtype);
  const double underflow = type.smallest < 1e-30 ? type.smallest : type.smallest * type.roundoff;
  return roundoff(dtype) * size.norm + underflow * std::sqrt(size.count);
}

Allowance allowance_for(const OperatorResult& result) {
  const OperatorKind kind = result.op.kind;
  const Magnitude& size = result.size;
  const bool moves_elements = result.call.has(kView) || kind == kCopy;
  for (const OperatorInput& input : result.inputs) {
    // Other indices, or NaN in other places, explain any result.
    const bool has_other_indices =
        input.error > 0 && !is_inexact(input.value->dtype) && !moves_elements;
    if (has_other_indices || !std::isfinite(input.error)) return {kUnbounded, kUnbounded};
    // Terms that cancel exactly in this run, and to rounding in the other, give nothing to scale
    // by.
    if (kind == kDerivative && size.norm == 0 && input.size.norm == 0 && input.error > 0)
      return {input.error, kUnbounded};
  }
  if (!moves_elements && (kind == kDiscrete || !is_inexact(result.output_type))) {
    return allowance_for_choice(result, size);
  }

  // Rounding inside a kernel acts like a small error of its inputs, and is amplified like one.
  OperatorResult perturbed = result;
  const double working = result.call.has(kView) ? 0 : working_roundoff(result, kind);
  for (OperatorInput& input : perturbed.inputs) {
    if (is_inexact(input.value->dtype))
      input.error = std::hypot(input.error, working * input.size.norm);
  }
  Spread spread = propagate(perturbed, kind, std::min(working, roundoff(DType::kFloat32)));
  spread.typical += result.scalar_error * size.norm;
  spread.worst = std::max(spread.worst + result.scalar_error * size.norm, spread.typical);

  const double rounding = rounding_error(size, coarser(result.output_type, result.coarsest));
  const double worst = kTolerances.propagation.worst_margin * spread.worst;
  const double carried = result.call.has(kView)
                             ? worst
                             : std::min(worst, kTolerances.propagation.mean_margin *
                                                   std::sqrt(spread.typical * spread.worst));
  // An error assumed for zeros would be infinitely large relative to them.
  const bool is_exact = result.call.has(kView) || size.norm == 0;
  Allowance allowance{std::hypot(spread.typical, is_exact ? 0 : rounding / 2),
                      (spread.typical > 0 ? carried : 0) + spread.jump +
                          kTolerances.rounding.result_margin * rounding};
  if (const auto margin = margin_for_fresh_errors(result); margin && std::isfinite(spread.worst)) {
    const double typical = std::max(spread.typical, kind == kSmooth ? tail_error(perturbed) : 0);
    allowance.limit = allowance.first_order =
        std::min(allowance.limit, *margin * std::hypot(typical, rounding) + spread.jump);
  }
  const bool is_linear = moves_elements || kind == kSum;
  const bool has_input_error =
      std::ranges::any_of(result.inputs, [](auto& input) { return input.error > 0; });
  if (!is_linear && has_input_error &&
      spread.typical > kTolerances.propagation.linear_range * size.norm)
    allowance.limit = kUnbounded;
  return allowance;
}

bool differ_by_rounding(double golden, double target, DType dtype) {
  const DTypeInfo& type = info(dtype);
  // A subnormal number, as 1e-5 is in float16, has fewer digits.
  const double rounding =
      std::clamp(type.roundoff * type.smallest / std::abs(golden), type.roundoff,
                 std::max(type.roundoff, kTolerances.rounding.subnormal_scalar));
  return std::abs(golden - target) / std::max(std::abs(golden), std::abs(target)) <= rounding ||
         (static_cast<float>(golden) == static_cast<float>(target) && dtype != DType::kFloat64);
}

bool is_type_limit(double number, DType dtype) {
  const DTypeInfo& type = info(dtype);
  number = std::abs(number);
  return number >= kTolerances.measuring.mask_like || number == type.smallest ||
         number == 2 * type.roundoff;
}

}  // namespace numprobe
