#include "kernels/difference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/element.h"
#include "kernels/row_major_reader.h"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/difference.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#ifndef NUMPROBE_DIFFERENCE_SUMS
#define NUMPROBE_DIFFERENCE_SUMS
namespace numprobe {
namespace {

struct DifferenceSums {
  double product = 0;
  double golden_squares = 0;
  double target_squares = 0;
  double error_squares = 0;
  double max_absolute = 0;
  double max_relative = 0;
  size_t beyond_thousandth = 0;
  size_t beyond_five_thousandths = 0;
  size_t special_mismatches = 0;

  void add(const DifferenceSums& other) {
    product += other.product;
    golden_squares += other.golden_squares;
    target_squares += other.target_squares;
    error_squares += other.error_squares;
    max_absolute = std::max(max_absolute, other.max_absolute);
    max_relative = std::max(max_relative, other.max_relative);
    beyond_thousandth += other.beyond_thousandth;
    beyond_five_thousandths += other.beyond_five_thousandths;
    special_mismatches += other.special_mismatches;
  }
};

}  // namespace
}  // namespace numprobe
#endif

HWY_BEFORE_NAMESPACE();
namespace numprobe::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kChunk = 1024;
constexpr size_t kMostLanes = 8;

// Widens a chunk to double and pads it with zeros to whole vectors.
struct Widener {
  const std::byte* elements;
  size_t count;
  double* HWY_RESTRICT numbers;

  template <typename Element>
  void operator()(Element /*type*/) const {
    // The compiler cannot know that a store leaves the members as they are.
    const std::byte* HWY_RESTRICT from = elements;
    double* HWY_RESTRICT to = numbers;
    for (size_t i = 0, end = count; i < end; ++i)
      to[i] = Element::value(load_bits<Element>(from, i));
    std::fill_n(numbers + count, kMostLanes, 0.0);
  }
};

struct Side {
  explicit Side(const TensorView& tensor)
      : reader(tensor), dtype(tensor.dtype), limit(mask_limit(tensor.dtype)) {}

  void load(int64_t first, size_t count) {
    visit_element(dtype, Widener{reader.read(first, static_cast<int64_t>(count)), count, numbers});
  }

  // A whole chunk of float32, which needs no copy.
  const float* floats(int64_t first) {
    return reinterpret_cast<const float*>(reader.read(first, kChunk));
  }

  alignas(64) double numbers[kChunk + kMostLanes];
  RowMajorReader reader;
  DType dtype;
  double limit;
};

int special_class(double value, double limit) {
  return std::isnan(value) ? 1 : 2 * int{value <= limit} + 3 * int{std::isinf(value) && value > 0};
}

// Zeroes both sides wherever one is special, and returns how often they disagree there.
size_t drop_specials(Side& golden, Side& target, size_t count) {
  size_t mismatches = 0;
  for (size_t i = 0; i < count; ++i) {
    const int golden_class = special_class(golden.numbers[i], golden.limit);
    const int target_class = special_class(target.numbers[i], target.limit);
    if (golden_class != target_class) ++mismatches;
    if (golden_class + target_class > 0) golden.numbers[i] = target.numbers[i] = 0;
  }
  return mismatches;
}

using Doubles = hn::CappedTag<double, kMostLanes>;

HWY_INLINE hn::Vec<Doubles> load_wide(const double* numbers) {
  return hn::Load(Doubles(), numbers);
}

HWY_INLINE hn::Vec<Doubles> load_wide(const float* numbers) {
  return hn::PromoteTo(Doubles(), hn::LoadU(hn::Rebind<float, Doubles>(), numbers));
}

// Returns false, with `sums` of no use, if it met a special element.
template <typename T>
bool sum_chunk(const Side& golden, const T* golden_numbers, const Side& target,
               const T* target_numbers, size_t count, DifferenceSums& sums) {
  const Doubles d;
  const bool both_double = golden.dtype == DType::kFloat64 && target.dtype == DType::kFloat64;
  const auto zero_divisor = hn::Set(d, both_double ? 0x1p-52 : 0x1p-23);
  const auto zero = hn::Zero(d);
  auto product = zero;
  auto golden_squares = zero;
  auto target_squares = zero;
  auto error_squares = zero;
  auto max_absolute = zero;
  auto max_relative = zero;
  auto masked = hn::Lt(zero, zero);
  sums = {};
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    const auto g = load_wide(golden_numbers + i);
    const auto t = load_wide(target_numbers + i);
    hwy::Prefetch(golden_numbers + i + kChunk / 2);
    hwy::Prefetch(target_numbers + i + kChunk / 2);
    const auto error = hn::Abs(hn::Sub(t, g));
    const auto relative = hn::Div(error, hn::IfThenElse(hn::Eq(g, zero), zero_divisor, hn::Abs(g)));
    masked = hn::Or(
        masked, hn::Or(hn::Le(g, hn::Set(d, golden.limit)), hn::Le(t, hn::Set(d, target.limit))));
    product = hn::MulAdd(g, t, product);
    golden_squares = hn::MulAdd(g, g, golden_squares);
    target_squares = hn::MulAdd(t, t, target_squares);
    error_squares = hn::MulAdd(error, error, error_squares);
    max_absolute = hn::Max(max_absolute, error);
    max_relative = hn::Max(max_relative, relative);
    sums.beyond_thousandth += hn::CountTrue(d, hn::Ge(relative, hn::Set(d, 1e-3)));
    sums.beyond_five_thousandths += hn::CountTrue(d, hn::Ge(relative, hn::Set(d, 5e-3)));
  }
  sums.product = hn::GetLane(hn::SumOfLanes(d, product));
  sums.golden_squares = hn::GetLane(hn::SumOfLanes(d, golden_squares));
  sums.target_squares = hn::GetLane(hn::SumOfLanes(d, target_squares));
  sums.error_squares = hn::GetLane(hn::SumOfLanes(d, error_squares));
  sums.max_absolute = hn::GetLane(hn::MaxOfLanes(d, max_absolute));
  sums.max_relative = hn::GetLane(hn::MaxOfLanes(d, max_relative));
  return std::isfinite(sums.error_squares) && hn::AllFalse(d, masked);
}

void sum_range(const TensorView& golden_tensor, const TensorView& target_tensor, int64_t begin,
               int64_t end, DifferenceSums& total) {
  Side golden(golden_tensor);
  Side target(target_tensor);
  for (; begin < end; begin += kChunk) {
    const size_t count = std::min(static_cast<size_t>(end - begin), kChunk);
    DifferenceSums sums;
    const auto add = [&](const auto* golden_numbers, const auto* target_numbers) {
      return sum_chunk(golden, golden_numbers, target, target_numbers, count, sums);
    };
    const bool are_floats =
        golden.dtype == DType::kFloat32 && target.dtype == DType::kFloat32 && count == kChunk;
    if (!are_floats || !add(golden.floats(begin), target.floats(begin))) {
      golden.load(begin, count);
      target.load(begin, count);
      if (!add(golden.numbers, target.numbers)) {
        total.special_mismatches += drop_specials(golden, target, count);
        add(golden.numbers, target.numbers);
      }
    }
    total.add(sums);
  }
}

}  // namespace
}  // namespace numprobe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numprobe {

HWY_EXPORT(sum_range);

Difference difference(const TensorView& golden, const TensorView& target, Workers& workers) {
  const TensorView real_golden = as_real(golden);
  const TensorView real_target = as_real(target);
  const int64_t count = element_count(real_golden.layout.shape);
  if (count != element_count(real_target.layout.shape) || golden.dtype == DType::kOpaque ||
      target.dtype == DType::kOpaque) {
    throw std::invalid_argument("the tensors cannot be compared element by element");
  }
  if (count == 0) return {};
  const TaskSplit split(count);
  std::vector<DifferenceSums> parts(split.tasks());
  workers.run(parts.size(), [&](size_t task) {
    HWY_DYNAMIC_DISPATCH(sum_range)(real_golden, real_target, split.begin(task), split.end(task),
                                    parts[task]);
  });
  DifferenceSums sums;
  for (const DifferenceSums& part : parts) sums.add(part);

  const double norms = std::sqrt(sums.golden_squares) * std::sqrt(sums.target_squares);
  const double cosine_of_zero = sums.error_squares == 0 ? 1 : 0;
  const auto share_within = [&](size_t beyond) {
    return 1 - static_cast<double>(beyond + sums.special_mismatches) / static_cast<double>(count);
  };
  return {.cosine = norms > 0 ? std::clamp(sums.product / norms, -1.0, 1.0) : cosine_of_zero,
          .distance = std::sqrt(sums.error_squares),
          .max_absolute = sums.max_absolute,
          .max_relative = sums.max_relative,
          .within_thousandth = share_within(sums.beyond_thousandth),
          .within_five_thousandths = share_within(sums.beyond_five_thousandths),
          .special_mismatches = static_cast<int64_t>(sums.special_mismatches)};
}

}  // namespace numprobe
#endif
