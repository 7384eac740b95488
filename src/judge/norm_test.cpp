#include "judge/norm_test.h"

#include <cmath>

#include "graph/tolerances.h"

namespace numprobe {
namespace {

double norm_change(const StepDiff& diff, const Link& link) {
  const double golden = diff.golden.size(link.golden).norm;
  const double target = diff.target.size(link.target).norm;
  return golden == target ? 0 : std::abs(std::log(target / golden));
}

// A product of a matrix with few vectors may be all one dot product's multiple, for each vector.
bool has_few_vectors(const Graph& step, const Link& result) {
  const Operator& op = step.op(step.values[result.target].producer);
  const Dims& shape = step.values[result.target].shape();
  if (op.kind != OperatorKind::kContraction || op.has(kConvolution) || shape.size() < 2)
    return false;
  const int64_t longer = std::max(shape.back(), shape[shape.size() - 2]);
  return static_cast<double>(element_count(shape)) <
         kTolerances.norm_test.fewest_elements * static_cast<double>(longer);
}

}  // namespace

Weighting weighting_of(const Graph& step, CallId call) {
  using enum OperatorKind;
  const OperatorKind kind = step.op(call).kind;
  const bool takes_one_tensor = std::ranges::count_if(step.calls[call].inputs, &Slot::value) == 1;
  if (kind == kCopy || kind == kSum ||
      ((kind == kProduct || kind == kQuotient) && takes_one_tensor))
    return Weighting::kEven;
  constexpr std::array kWeighted{kProduct,        kSmooth,      kSmoothBackward,
                                 kKinkedBackward, kContraction, kContractionBackward,
                                 kPower,          kScatter,     kTotal};
  return std::ranges::count(kWeighted, kind) > 0 ? Weighting::kWeighted : Weighting::kUnknown;
}

bool has_unexplained_norm(const StepDiff& diff, const Link& result,
                          std::span<const Link* const> inputs, double expected,
                          Weighting weighting) {
  const Tolerances::NormTest& test = kTolerances.norm_test;
  const Magnitude& size = diff.golden.size(result.golden);
  const DType dtype = coarser(diff.sides.golden.values[result.golden].dtype,
                              diff.sides.target.values[result.target].dtype);
  if (weighting == Weighting::kUnknown || size.peak == 0 || !is_inexact(dtype) ||
      diff.context.exact || result.measure.error() <= diff.noise_limit(result) ||
      !diff.sides.target.values[result.target].has_exact_extremes)
    return false;
  // A few outliers that make up the norm count as just so many elements.
  const double elements = std::pow(size.norm / size.peak, 2);
  if (elements < test.fewest_dominant || has_few_vectors(diff.sides.target, result)) return false;
  // One rounding of a factor that many elements share moves their norm in full.
  // The golden run, which a followed one takes its inputs from, adds none.
  double inherited = kTolerances.rounding.result_margin / (diff.context.follows_all() ? 2 : 1) *
                     std::max(rounding_error(size, dtype) / size.norm,
                              weighting == Weighting::kEven ? 0 : diff.roundoff(result) / 2);
  for (const Link* input : inputs) {
    if (input == nullptr || !input->measure.is_known() || input->measure.specials_differ)
      return false;
    if (is_inexact(diff.sides.target.values[input->target].dtype))
      inherited += test.highest_degree * norm_change(diff, *input);
  }
  const double change = norm_change(diff, result);
  if (change <= inherited || inherited >= test.most_explained) return false;
  const double aligned = weighting == Weighting::kEven ? test.aligned : test.aligned_if_weighted;
  double noise = expected * expected + expected * (aligned + test.deviations / std::sqrt(elements));
  // What is left of the error when the factor is divided out is the noise that this result has.
  const Summary* golden = diff.sides.golden.values[result.golden].summary.get();
  const Summary* target = diff.sides.target.values[result.target].summary.get();
  if (golden != nullptr && target != nullptr && !result.measure.likely_distance &&
      target->norm > 0) {
    const double across =
        length(golden->sketch - scaled(*target, golden->norm / target->norm).sketch) / golden->norm;
    const double most = test.along_to_across * across;
    noise = elements < test.fewest_elements
                ? std::max(noise, most)
                : std::min(weighting == Weighting::kEven ? noise : std::max(noise, across), most);
  } else if (elements < test.fewest_elements) {
    return false;
  }
  return inherited + noise < test.most_explained && change > inherited + noise;
}

}  // namespace numprobe
