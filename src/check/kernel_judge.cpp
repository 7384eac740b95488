#include "check/kernel_judge.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "kernels/summarize.h"

namespace numprobe {
namespace {

// Kernels of these kinds compute in float32 at least, and round once.
bool rounds_once(OperatorKind kind) {
  using enum OperatorKind;
  constexpr std::array kKinds{kCopy,           kSelect,   kSmooth,      kSmoothBackward,
                              kKinkedBackward, kPeriodic, kExponential, kLogarithm};
  return std::ranges::count(kKinds, kind) > 0;
}

// These accumulate in float32 at least, but may round a partial result, as one does before a bias.
bool accumulates_wide(OperatorKind kind) {
  using enum OperatorKind;
  return kind == kContraction || kind == kTotal || kind == kAverage || kind == kSoftmax;
}

double count_of(const CaseArgument& argument) {
  return argument.tensor ? static_cast<double>(element_count(argument.tensor->layout.shape)) : 0;
}

// About how many terms the longest sum has.
double terms_of(const ReplayCase& replayed, OperatorKind kind) {
  using enum OperatorKind;
  std::vector<double> counts{1, 1};
  double longest_axis = 1;
  for (const CaseArgument& one : replayed.arguments) {
    counts.push_back(count_of(one));
    for (const int64_t size : one.tensor ? one.tensor->layout.shape : Dims{})
      longest_axis = std::max(longest_axis, static_cast<double>(size));
  }
  std::ranges::sort(counts, std::greater());
  double fewest = counts[0];
  for (const CaseArgument& one : replayed.results)
    fewest = std::min(fewest, count_of(one) > 0 ? count_of(one) : fewest);
  if (kind == kContraction)
    return std::max(std::sqrt(counts[0] * counts[1] / fewest), counts[0] / fewest);
  const bool is_elementwise =
      rounds_once(kind) || kind == kSum || kind == kProduct || kind == kQuotient || kind == kPower;
  return std::max(counts[0] / fewest, is_elementwise ? 1 : longest_axis);
}

double real_count(const TensorView& tensor) {
  return static_cast<double>(element_count(as_real(tensor).layout.shape));
}

std::string of_elements(double some, double all) {
  return fmt::format("{} of {}", grouped(static_cast<int64_t>(some)),
                     counted(static_cast<int64_t>(all), "element"));
}

}  // namespace

const TensorView* find_result(const Results& results, std::string_view label) {
  const auto found = std::ranges::find(results, label, &LabelledTensor::label);
  return found == results.end() ? nullptr : &found->view;
}

KernelJudge::KernelJudge(const ReplayCase& replayed, Workers& workers)
    : case_(replayed), workers_(workers), kind_(replayed.op.kind) {
  using enum OperatorKind;
  constexpr double kKnownMargin = 16;
  constexpr double kUnknownMargin = 32;
  // What a framework differentiates for us is several kernels, with a rounding after each.
  if (!replayed.gradients.empty()) kind_ = kDerivative;
  if (kind_ == kCopy && replayed.op.has(kSumsOverlaps)) kind_ = kScatter;
  if (replayed.op.has(kLoss) && kind_ != kDerivative) kind_ = kGeneric;
  const double storage = info(replayed.precision()).roundoff;
  const double single = info(DType::kFloat32).roundoff;
  working_ = rounds_once(kind_) || accumulates_wide(kind_) ? std::min(storage, single) : storage;
  // Autocast rounds the arguments of an API before its kernel sees them.
  const auto is_wider = [&](const CaseArgument& one) {
    return one.tensor && is_inexact(one.tensor->dtype) && one.tensor->dtype != replayed.precision();
  };
  if (replayed.op.has(kComposite) && kind_ == kContraction &&
      std::ranges::any_of(replayed.arguments, is_wider))
    working_ = storage;
  const bool multiplies = kind_ == kDerivative && !replayed.op.has(kConvolution);
  working_ = std::max({working_, replayed.kernels.roundoff_in(replayed.op),
                       multiplies ? replayed.kernels.matmul : 0});
  const bool has_narrow_sums = replayed.kernels.has_narrow_sums && kind_ == kContraction &&
                               storage > single && !replayed.op.has(kConvolution);
  if (has_narrow_sums) working_ = storage;
  const bool is_known = kind_ != kGeneric && kind_ != kIllConditioned &&
                        kind_ != kAttentionBackward && kind_ != kDerivative;
  // Adding one term after another is correct, and its error grows with the root of their number.
  const double summing = std::sqrt(terms_of(replayed, kind_)) / 2;
  margin_ = working_ > single
                ? (is_known && !has_narrow_sums ? 2 : 4) + (kind_ == kScatter ? summing : 0)
                : (is_known ? kKnownMargin : kUnknownMargin) + summing;
  const auto first = std::ranges::find_if(
      replayed.arguments, [](auto& one) { return one.tensor && one.tensor->summary; });
  if ((kind_ == kSmooth || kind_ == kSmoothBackward) && first != replayed.arguments.end())
    least_scale_ = std::min(first->tensor->summary->rms(), 1.0);
  if (kind_ == kLogSoftmax || kind_ == kNormalization) least_scale_ = 1;
}

bool KernelJudge::is_scratch(const Results& results, const std::string& label) const {
  return case_.op.is_scratch(static_cast<size_t>(
      std::ranges::find(results, label, &LabelledTensor::label) - results.begin()));
}

std::optional<Flaw> KernelJudge::judge(const Results& results, const Results& reference,
                                       const std::vector<Results>& nudged) const {
  for (const auto& [label, result] : results) {
    const TensorView* exact = find_result(reference, label);
    const bool is_first = &label == &results.front().label;
    if (exact == nullptr || result.dtype == DType::kOpaque || is_scratch(results, label)) continue;
    std::optional<Flaw> flaw;
    if (real_count(result) != real_count(*exact)) {
      // Later results may be scratch memory, and their element count may depend on rounding.
      const bool is_count_stable = std::ranges::all_of(nudged, [&](const Results& other) {
        return real_count(*find_result(other, label)) == real_count(*exact);
      });
      if (is_first && is_count_stable)
        flaw = flaw_of(Cause::kShape, fmt::format("Its result has shape {}, and the reference {}.",
                                                  to_string(Scalar(result.layout.shape)),
                                                  to_string(Scalar(exact->layout.shape))));
    } else if (case_.draws()) {
      if (is_first) flaw = judge_draws(result, *exact);
    } else if (is_inexact(result.dtype) || is_first) {  // Equal values may be listed in any order.
      Accuracy spread;
      for (const Results& other : nudged) {
        const TensorView* moved = find_result(other, label);
        if (moved == nullptr || real_count(*moved) != real_count(*exact)) continue;
        const Accuracy one = measure_accuracy(*moved, *exact, result.dtype, workers_);
        for (const auto member : {&Accuracy::error_squares, &Accuracy::largest_error,
                                  &Accuracy::unequal, &Accuracy::lost})
          spread.*member = std::max(spread.*member, one.*member);
      }
      flaw = judge_numbers(measure_accuracy(result, *exact, result.dtype, workers_), spread,
                           result.dtype);
    }
    if (!flaw) continue;
    flaw->label = label;
    if (results.size() > 1) flaw->reason += fmt::format(" That result is {}.", label);
    return flaw;
  }
  return std::nullopt;
}

std::optional<Flaw> KernelJudge::judge_numbers(const Accuracy& found, const Accuracy& spread,
                                               DType dtype) const {
  constexpr double kRoundings = 2.5;
  constexpr double kWorstElement = 4;
  constexpr double kFlips = 4;
  if (found.lost > kFlips * spread.lost) {
    return flaw_of(
        Cause::kNonFinite,
        fmt::format("It gives NaN or Inf, or loses a mask, in {} where the exact result does not.",
                    of_elements(found.lost, found.lost + found.count)));
  }
  if (!is_inexact(dtype)) {
    if (found.unequal <= kFlips * spread.unequal) return std::nullopt;
    return flaw_of(Cause::kNumerics, fmt::format("{} are wrong, and no tie explains it.",
                                                 of_elements(found.unequal, found.count)));
  }
  const DTypeInfo& type = info(dtype);
  const double working =
      working_ > 0 ? working_ : std::min(type.roundoff, info(DType::kFloat32).roundoff);
  const double norm = std::sqrt(found.reference_squares);
  const double limit = kRoundings * std::sqrt(found.unit_squares / 12) +
                       margin_ * (std::sqrt(spread.error_squares) +
                                  working * std::max(norm, least_scale_ * std::sqrt(found.count)));
  const double element_limit =
      kWorstElement * margin_ *
          (spread.largest_error + working * std::max(found.reference_peak, least_scale_)) +
      (rounds_once(kind_) ? 0 : 2 * type.roundoff * found.reference_peak);
  const double error = std::sqrt(found.error_squares);
  Flaw flaw;
  if (error > limit) {
    flaw.reason = fmt::format(
        "Its error is {:.3g} times the most that a correct {} kernel leaves on these inputs.",
        error / limit, type.name);
    flaw.limit = limit / (norm > 0 ? norm : 1);
  } else if (found.largest_excess > element_limit) {
    flaw.reason = fmt::format(
        "Single elements are off by up to {:.3g}, or {:.3g} units in the last place of {}, which "
        "the conditioning of these inputs does not explain.",
        found.largest_error, found.largest_units, type.name);
  } else if (found.truncated >= 32 &&

             found.toward_zero > 0.98 * found.unequal &&
             std::abs(found.truncated / found.unequal - 0.5) < 0.3) {
    flaw.cause = Cause::kBias;
    flaw.reason =
        fmt::format("It cuts off where it should round: {} that are not exact lie toward zero.",
                    of_elements(found.toward_zero, found.unequal));
  } else {
    return std::nullopt;
  }
  flaw.error = error / (norm > 0 ? norm : 1);
  return flaw;
}

// Devices draw other numbers, so only their distribution can be held against the reference's.
std::optional<Flaw> KernelJudge::judge_draws(const TensorView& result,
                                             const TensorView& reference) const {
  constexpr double kDeviations = 8;
  const Summary own = summarize(result, workers_);
  const Summary exact = summarize(reference, workers_);
  if (own.non_finite() > 0 && exact.non_finite() == 0)
    return flaw_of(Cause::kNonFinite, "It draws NaN or Inf.");
  const auto count = static_cast<double>(own.count);
  const double rms = std::max(own.rms(), exact.rms());
  const double peak = std::max(own.peak(), exact.peak());
  const double rounding = 2 * info(result.dtype).roundoff * rms;
  const double zeros = std::abs(static_cast<double>(own.zeros - exact.zeros)) / count;
  if (count < 64 ||
      (std::abs(own.mean - exact.mean) <= kDeviations * rms / std::sqrt(count) + rounding &&
       std::abs(own.rms() - exact.rms()) <= kDeviations * peak / std::sqrt(count) / 2 + rounding &&
       zeros <= kDeviations / std::sqrt(count) / 2 + 2 * info(result.dtype).roundoff)) {
    return std::nullopt;
  }
  return flaw_of(Cause::kRandom,
                 fmt::format("Its draws have mean {:.4g}, root mean square {:.4g} and {} zeros; "
                             "the reference's have {:.4g}, {:.4g} and {}.",
                             own.mean, own.rms(), grouped(own.zeros), exact.mean, exact.rms(),
                             grouped(exact.zeros)));
}

std::optional<Flaw> KernelJudge::judge_repeat(const Results& first, const Results& second) const {
  using enum OperatorKind;
  // Fast kernels of these kinds add in no fixed order.
  const bool may_vary = kind_ == kScatter || kind_ == kAttentionBackward ||
                        kind_ == kContractionBackward || kind_ == kDerivative ||
                        case_.op.has(kUnordered) ||
                        (case_.op.has(kRunningTotal) && case_.kernels.has_unordered_scans);
  constexpr double kMostRoundings = 64;
  for (const auto& [label, result] : first) {
    const TensorView* again = find_result(second, label);
    const bool is_extra =
        is_scratch(first, label) || (!is_inexact(result.dtype) && &label != &first.front().label);
    if (again == nullptr || case_.draws() || is_extra || result.dtype == DType::kOpaque) continue;
    if (summarize(result, workers_).digest == summarize(*again, workers_).digest) continue;
    Flaw flaw{
        Cause::kNonDeterministic, "Two runs on the same inputs give other bits.", label, {}, {}};
    if (real_count(result) != real_count(*again)) return flaw;
    const Accuracy found = measure_accuracy(result, *again, result.dtype, workers_);
    if (found.unequal + found.lost == 0) continue;
    flaw.reason = fmt::format("Two runs on the same inputs differ in {}.",
                              of_elements(found.unequal + found.lost, found.count + found.lost));
    flaw.error = std::sqrt(found.error_squares / std::max(found.reference_squares, 1e-300));
    if (!may_vary || found.lost > 0 ||
        flaw.error > kMostRoundings * info(case_.precision()).roundoff)
      return flaw;
  }
  return std::nullopt;
}

}  // namespace numprobe
