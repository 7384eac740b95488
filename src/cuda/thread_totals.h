// The sums of one CUDA thread, and how they add up.
#pragma once

#include <bit>
#include <cmath>
#include <type_traits>

#include "kernels/device_row.h"
#include "kernels/position_keys.h"

#ifdef __CUDACC__
#define NUMPROBE_ON_DEVICE __device__ __forceinline__
#define NUMPROBE_RARELY __device__ __noinline__
#define NUMPROBE_UNROLL _Pragma("unroll")
#define NUMPROBE_UNROLL_TWICE _Pragma("unroll 2")
#else
#define NUMPROBE_ON_DEVICE inline
#define NUMPROBE_RARELY inline
#define NUMPROBE_UNROLL
#define NUMPROBE_UNROLL_TWICE
#endif

namespace numprobe {

inline constexpr int kGroupLanes = 8;

struct ThreadTotals {
  RowCounts counts;
  double min;
  double max;
  double sum;
  double squares[3];  // Of the tiny, the usual and the huge, each scaled so that it fits.
  double buckets[kGroupLanes];
};

NUMPROBE_ON_DEVICE ThreadTotals no_totals() { return {{}, HUGE_VAL, -HUGE_VAL, 0, {}, {}}; }

NUMPROBE_ON_DEVICE void add_totals(ThreadTotals& to, const ThreadTotals& from) {
  const RowCounts& a = to.counts;
  const RowCounts& b = from.counts;
  to.counts = {a.count + b.count,
               a.nans + b.nans,
               a.positive_infs + b.positive_infs,
               a.negative_infs + b.negative_infs,
               a.masks + b.masks,
               a.zeros + b.zeros,
               a.digest + b.digest,
               a.pattern + b.pattern};
  to.min = fmin(to.min, from.min);
  to.max = fmax(to.max, from.max);
  to.sum += from.sum;
  for (int i = 0; i < 3; ++i) to.squares[i] += from.squares[i];
  for (int i = 0; i < kGroupLanes; ++i) to.buckets[i] += from.buckets[i];
}

NUMPROBE_RARELY void add_element(double value, size_t lane, const BlockKeys& keys,
                                 double mask_limit, ThreadTotals& totals) {
  RowCounts& counts = totals.counts;
  ++counts.count;
  if (const uint64_t special = special_class(value, mask_limit)) {
    ++(special == kNanClass    ? counts.nans
       : special == kHighClass ? counts.positive_infs
       : value == -HUGE_VAL    ? counts.negative_infs
                               : counts.masks);
    counts.pattern += keys.factor * special * word_key(lane);
    return;
  }
  const int size = fabs(value) < 0x1p-400 ? 0 : fabs(value) < 0x1p400 ? 1 : 2;
  const double fitted = value * (size == 0 ? 0x1p600 : size == 1 ? 1 : 0x1p-600);
  counts.zeros += value == 0 ? 1 : 0;
  totals.min = fmin(totals.min, value);
  totals.max = fmax(totals.max, value);
  totals.sum += value;
  totals.squares[size] += fitted * fitted;
  totals.buckets[(lane ^ keys.shuffle) % kGroupLanes] += is_subtracted(keys, lane) ? -value : value;
}

// Sums in the elements' own type, which move to the totals before they lose digits.
template <typename T>
struct RecentSums {
  T min = static_cast<T>(HUGE_VAL);
  T max = static_cast<T>(-HUGE_VAL);
  T sum = 0;
  T squares = 0;
  T zeros = 0;
  T buckets[kGroupLanes]{};
  uint64_t digest = 0;
  int groups = 0;

  // Takes the group if all its elements are ordinary and their squares fit.
  NUMPROBE_ON_DEVICE bool add(T (&values)[kGroupLanes], uint32_t first_lane, const BlockKeys& keys,
                              T mask_limit) {
    T own_squares = 0;
    T low = values[0];
    T high = values[0];
    NUMPROBE_UNROLL
    for (const T value : values) {
      own_squares += value * value;
      low = std::fmin(low, value);
      high = std::fmax(high, value);
    }
    const bool is_zero = own_squares == 0 && low == 0 && high == 0;
    if (!is_zero && !(own_squares > T{0x1p-80} && own_squares < T{0x1p80} && low > mask_limit))
      return false;
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    constexpr int kSignBit = 8 * sizeof(T) - 1;
    const auto half = static_cast<uint32_t>(first_lane < 32 ? keys.signs >> 32 : keys.signs);
    const Bits signs = Bits{half << first_lane % 32} << (kSignBit - 31);
    min = std::fmin(min, low);
    max = std::fmax(max, high);
    squares += own_squares;
    NUMPROBE_UNROLL
    for (int i = 0; i < kGroupLanes; ++i) {
      sum += values[i];
      zeros += values[i] == 0 ? T{1} : T{0};
      values[i] =
          std::bit_cast<T>(std::bit_cast<Bits>(values[i]) ^ ((signs << i) & Bits{1} << kSignBit));
    }
    // Registers cannot be indexed, so the low bits of the shuffle are three rounds of swaps.
    const auto shuffle = static_cast<int>(keys.shuffle);
    NUMPROBE_UNROLL
    for (int bit = 2; bit < kGroupLanes; bit *= 2) {
      const bool swaps = (shuffle & bit) != 0;
      NUMPROBE_UNROLL
      for (int i = 0; i < kGroupLanes; ++i) {
        if ((i & bit) != 0) continue;
        const T own = values[i];
        values[i] = swaps ? values[i | bit] : own;
        values[i | bit] = swaps ? own : values[i | bit];
      }
    }
    // The last multiplies by 0 and 1, as a GPU does that at twice the rate of selecting.
    const T crosses = (shuffle & 1) != 0 ? 1 : 0;
    const T stays = 1 - crosses;
    NUMPROBE_UNROLL
    for (int i = 0; i < kGroupLanes; ++i)
      buckets[i] = values[i] * stays + (values[i ^ 1] * crosses + buckets[i]);
    ++groups;
    return true;
  }

  NUMPROBE_ON_DEVICE void move_to(ThreadTotals& totals) {
    totals.counts.count += int64_t{groups} * kGroupLanes;
    totals.counts.zeros += static_cast<int64_t>(zeros);
    totals.counts.digest += digest;
    totals.min = fmin(totals.min, static_cast<double>(min));
    totals.max = fmax(totals.max, static_cast<double>(max));
    totals.sum += sum;
    totals.squares[1] += squares;
    NUMPROBE_UNROLL
    for (int i = 0; i < kGroupLanes; ++i) totals.buckets[i] += buckets[i];
    *this = {};
  }
};

// `owners` are the totals of the threads that own each eight buckets.
NUMPROBE_ON_DEVICE void write_row(const ThreadTotals* owners, RowCounts& counts,
                                  RowFigures& figures) {
  ThreadTotals all = no_totals();
  for (int owner = 0; owner < kGroupLanes; ++owner) {
    add_totals(all, owners[owner]);
    for (int i = 0; i < kGroupLanes; ++i)
      figures.sketch[owner * kGroupLanes + i] = owners[owner].buckets[i];
  }
  counts = all.counts;
  figures.min = all.min;
  figures.max = all.max;
  figures.scale = 1;
  figures.sum = all.sum;
  figures.norm = hypot(hypot(sqrt(all.squares[0]) * 0x1p-600, sqrt(all.squares[1])),
                       sqrt(all.squares[2]) * 0x1p600);
}

}  // namespace numprobe
