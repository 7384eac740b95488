#include "kernels/row_sketcher.h"

#include <algorithm>

#include "kernels/element.h"
#include "kernels/position_keys.h"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/row_sketcher.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numprobe::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Sums move from float to double after so many elements.
constexpr size_t kRun = 2048;

// Adds to the squares in sums[0] and the buckets after it. `count` is a multiple of kRowBuckets.
HWY_INLINE void add_run(const float* HWY_RESTRICT values, const float* HWY_RESTRICT signs,
                        size_t count, double* HWY_RESTRICT sums) {
  const hn::CappedTag<float, kRowBuckets> d;
  alignas(64) float buckets[kRowBuckets];
  auto all_squares = hn::Zero(d);
  for (size_t lane = 0; lane < kRowBuckets; lane += hn::Lanes(d)) {
    // Two sets of sums, as each addition waits for the one before.
    auto even = hn::Zero(d);
    auto odd = even;
    auto even_squares = even;
    auto odd_squares = even;
    size_t i = lane;
    for (; i + kRowBuckets < count; i += 2 * kRowBuckets) {
      const auto x = hn::LoadU(d, values + i);
      const auto y = hn::LoadU(d, values + i + kRowBuckets);
      even = hn::MulAdd(x, hn::LoadU(d, signs + i), even);
      odd = hn::MulAdd(y, hn::LoadU(d, signs + i + kRowBuckets), odd);
      even_squares = hn::MulAdd(x, x, even_squares);
      odd_squares = hn::MulAdd(y, y, odd_squares);
    }
    if (i < count) {
      const auto x = hn::LoadU(d, values + i);
      even = hn::MulAdd(x, hn::LoadU(d, signs + i), even);
      even_squares = hn::MulAdd(x, x, even_squares);
    }
    hn::Store(hn::Add(even, odd), d, buckets + lane);
    all_squares = hn::Add(all_squares, hn::Add(even_squares, odd_squares));
  }
  sums[0] += hn::GetLane(hn::SumOfLanes(d, all_squares));
  for (size_t bucket = 0; bucket < kRowBuckets; ++bucket) sums[1 + bucket] += buckets[bucket];
}

struct RowAdder {
  const std::byte* elements;
  const float* signs;
  size_t width;
  double* sums;

  template <typename Element>
  void operator()(Element /*type*/) const {
    constexpr bool kIsFloat = Element::kIsNumber && std::is_same_v<typename Element::Number, float>;
    const size_t whole = width / kRowBuckets * kRowBuckets;
    alignas(64) float values[kRun];
    for (size_t first = 0; first < whole; first += kRun) {
      const size_t count = std::min(kRun, whole - first);
      for (size_t i = 0; i < (kIsFloat ? 0 : count); ++i)
        values[i] = static_cast<float>(Element::value(load_bits<Element>(elements, first + i)));
      add_run(kIsFloat ? reinterpret_cast<const float*>(elements) + first : values, signs + first,
              count, sums);
    }
    for (size_t i = whole; i < width; ++i) {
      const double value = Element::value(load_bits<Element>(elements, i));
      sums[0] += value * value;
      sums[1 + i - whole] += value * signs[i];
    }
  }
};

// Takes every element for ordinary.
void add_row(DType dtype, const std::byte* elements, const float* signs, size_t width,
             double* sums) {
  visit_element(dtype, RowAdder{elements, signs, width, sums});
}

}  // namespace
}  // namespace numprobe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numprobe {
namespace {

// The squares, and then the buckets.
using RowSums = std::array<double, 1 + kRowBuckets>;

void store_row(RowSums sums, size_t buckets, float* numbers) {
  for (size_t bucket = buckets; bucket < kRowBuckets; ++bucket)
    sums[1 + bucket % buckets] += sums[1 + bucket];
  sums[0] = std::sqrt(sums[0]);
  for (size_t i = 0; i <= buckets; ++i) numbers[i] = static_cast<float>(sums[i]);
}

}  // namespace

HWY_EXPORT(add_row);

std::vector<float> row_signs(int64_t count) {
  std::vector<float> signs(static_cast<size_t>(count));
  for (size_t first = 0; first < signs.size(); first += kBlockLanes) {
    const BlockKeys keys = block_keys(first / kBlockLanes);
    for (size_t lane = 0; lane < std::min(kBlockLanes, signs.size() - first); ++lane)
      signs[first + lane] = is_subtracted(keys, lane) ? -1 : 1;
  }
  return signs;
}

void RowSketcher::sketch(int64_t first, int64_t end) {
  // Squares in this range were summed in float32 without loss, and are of no special element.
  constexpr double kLeast = 0x1p-90;
  const double most = std::min(0x1p120, mask_limit(dtype_) * mask_limit(dtype_));
  const RowCut cut = result_.cut;
  for (int64_t row = first; row < end; ++row) {
    const std::byte* elements = reader_.read(row * cut.width, cut.width);
    float* numbers = &result_.numbers[static_cast<size_t>(row) * (1 + cut.buckets)];
    RowSums sums{};
    HWY_DYNAMIC_DISPATCH(add_row)(dtype_, elements, signs_.data(), signs_.size(), sums.data());
    const bool is_usual = (sums[0] > kLeast && sums[0] < most) || sums == RowSums{};
    is_usual ? store_row(sums, cut.buckets, numbers) : sketch_unusual(elements, numbers);
  }
}

void RowSketcher::sketch_unusual(const std::byte* elements, float* numbers) const {
  RowSums sums{};
  const double limit = mask_limit(dtype_);
  visit_element(dtype_, [&]<typename Element>(Element) {
    for (size_t i = 0; i < signs_.size(); ++i) {
      const double value = Element::value(load_bits<Element>(elements, i));
      const uint8_t special = special_class(value, limit);
      if (special == kLowClass) continue;
      sums[0] += special == 0 ? value * value : std::nan("");
      sums[1 + i % kRowBuckets] += special == 0 ? value * signs_[i] : 0;
    }
  });
  store_row(sums, result_.cut.buckets, numbers);
}

}  // namespace numprobe
#endif
