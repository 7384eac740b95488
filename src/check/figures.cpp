#include "check/figures.h"

#include <algorithm>
#include <cmath>

#include "kernels/row_major_reader.h"

namespace numprobe {
namespace {

// In the order of kFigureTitles.
enum Figure : uint8_t {
  kCosine,
  kMaxAbsolute,
  kHundredth,
  kThousandth,
  kTenThousandth,
  kUnequal,
  kBalance,
  kRootMeanSquare,
  kSmallWrong,
  kMaxRelative,
  kMeanRelative,
  kNonFiniteWrong,
  kRelativeWrong,
  kAbsoluteWrong,
  kMaxUnits,
  kMeanUnits,
  kManyUnits
};

class FigureSums {
 public:
  explicit FigureSums(DType dtype) : type_(info(dtype)) {}

  void add(double result, double reference) {
    ++count_;
    if (!std::isfinite(result) || !std::isfinite(reference)) {
      sums_[kNonFiniteWrong] +=
          result == reference || (std::isnan(result) && std::isnan(reference)) ? 0 : 1;
      return;
    }
    const double error = std::abs(result - reference);
    const double relative = error / (std::abs(reference) + 0x1p-52);
    const double units = error == 0 ? 0 : error / unit_at(reference, type_);
    sums_[kCosine] += result * reference;
    result_squares_ += result * result;
    reference_squares_ += reference * reference;
    sums_[kMaxAbsolute] = std::max(sums_[kMaxAbsolute], error);
    sums_[kHundredth] += relative < 1e-2 ? 1 : 0;
    sums_[kThousandth] += relative < 1e-3 ? 1 : 0;
    sums_[kTenThousandth] += relative < 1e-4 ? 1 : 0;
    sums_[kUnequal] += units > 0.5 ? 1 : 0;
    sums_[kBalance] += (result > reference ? 1 : 0) - (result < reference ? 1 : 0);
    sums_[kMaxUnits] = std::max(sums_[kMaxUnits], units);
    sums_[kMeanUnits] += units;
    sums_[kManyUnits] += units > (is_narrow() ? 1 : 32) ? 1 : 0;
    if (std::abs(reference) <= (is_narrow() ? 1e-3 : 1e-6)) {
      ++small_;
      sums_[kSmallWrong] += error > (is_narrow() ? 1e-5 : 1e-9) ? 1 : 0;
      return;
    }
    sums_[kRootMeanSquare] += error * error;
    sums_[kMaxRelative] = std::max(sums_[kMaxRelative], relative);
    sums_[kMeanRelative] += relative;
    sums_[kRelativeWrong] += relative > (is_narrow() ? 2 * type_.roundoff : 0x1p-20) ? 1 : 0;
  }

  [[nodiscard]] std::vector<double> figures() const {
    std::vector<double> figures(sums_.begin(), sums_.end());
    const double norms = std::sqrt(result_squares_) * std::sqrt(reference_squares_);
    figures[kCosine] = norms > 0                  ? std::clamp(sums_[kCosine] / norms, -1.0, 1.0)
                       : sums_[kMaxAbsolute] == 0 ? 1
                                                  : 0;
    for (const Figure one : {kHundredth, kThousandth, kTenThousandth, kUnequal, kBalance,
                             kNonFiniteWrong, kMeanUnits, kManyUnits})
      figures[one] = std::abs(figures[one]) / std::max(count_, 1.0);
    for (const Figure one : {kRootMeanSquare, kMeanRelative, kRelativeWrong})
      figures[one] /= std::max(count_ - small_, 1.0);
    figures[kRootMeanSquare] = std::sqrt(figures[kRootMeanSquare]);
    figures[kAbsoluteWrong] = figures[kSmallWrong] /= std::max(small_, 1.0);
    return figures;
  }

 private:
  [[nodiscard]] bool is_narrow() const { return type_.roundoff > info(DType::kFloat32).roundoff; }

  DTypeInfo type_;
  std::array<double, kFigureTitles.size()> sums_{};
  double count_ = 0;
  double small_ = 0;
  double result_squares_ = 0;
  double reference_squares_ = 0;
};

}  // namespace

ResultFigures figures_of(const TensorView& result, const TensorView& reference) {
  constexpr int64_t kRun = 4096;
  ResultFigures figures{std::string(info(reference.dtype).name),
                        std::string(info(result.dtype).name),
                        to_string(Scalar(result.layout.shape)),
                        {},
                        false};
  const int64_t count = element_count(as_real(result).layout.shape);
  if (count != element_count(as_real(reference).layout.shape) || result.dtype == DType::kOpaque)
    return figures;
  FigureSums sums(info(result.dtype).component);
  for (int64_t first = 0; first < count; first += kRun) {
    const std::vector<double> own =
        read_numbers(as_real(result), first, std::min(kRun, count - first));
    const std::vector<double> exact = read_numbers(as_real(reference), first, std::ssize(own));
    for (size_t i = 0; i < own.size(); ++i) sums.add(own[i], exact[i]);
  }
  figures.numbers = sums.figures();
  return figures;
}

}  // namespace numprobe
