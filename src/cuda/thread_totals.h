// What one CUDA thread does. It is plain C++, so the tests run it on the CPU too.
//
// Eight threads share a block of 64 elements. Each owns eight buckets, which it keeps in registers,
// and takes the eight lanes that the block's shuffle sends there. So no sum needs an atomic, and
// the result never varies.
#pragma once

#include <cmath>

#include "cuda/job.h"
#include "kernels/element.h"
#include "kernels/position_keys.h"

#ifdef __CUDACC__
#define NUMPROBE_ON_DEVICE __device__ __forceinline__
#define NUMPROBE_RARELY __device__ __noinline__
#define NUMPROBE_UNROLL _Pragma("unroll")
#else
#define NUMPROBE_ON_DEVICE inline
#define NUMPROBE_RARELY inline
#define NUMPROBE_UNROLL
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
  T buckets[kGroupLanes]{};
  int groups = 0;
  int zeros = 0;

  // Takes the group if all its elements are ordinary and their squares fit.
  NUMPROBE_ON_DEVICE bool add(T (&values)[kGroupLanes], size_t first_lane, const BlockKeys& keys,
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
    const auto signs = static_cast<uint32_t>(keys.signs << first_lane >> 56);
    min = std::fmin(min, low);
    max = std::fmax(max, high);
    squares += own_squares;
    NUMPROBE_UNROLL
    for (int i = 0; i < kGroupLanes; ++i) {
      sum += values[i];
      zeros += values[i] == 0 ? 1 : 0;
      values[i] = (signs >> (7 - i) & 1) != 0 ? -values[i] : values[i];
    }
    // Registers cannot be indexed, so the low bits of the shuffle are three rounds of swaps.
    NUMPROBE_UNROLL
    for (int bit = 1; bit < kGroupLanes; bit *= 2) {
      const bool swaps = (keys.shuffle & static_cast<size_t>(bit)) != 0;
      NUMPROBE_UNROLL
      for (int i = 0; i < kGroupLanes; ++i) {
        if ((i & bit) != 0) continue;
        const T own = values[i];
        values[i] = swaps ? values[i | bit] : own;
        values[i | bit] = swaps ? own : values[i | bit];
      }
    }
    NUMPROBE_UNROLL
    for (int i = 0; i < kGroupLanes; ++i) buckets[i] += values[i];
    ++groups;
    return true;
  }

  NUMPROBE_ON_DEVICE void move_to(ThreadTotals& totals) {
    totals.counts.count += int64_t{groups} * kGroupLanes;
    totals.counts.zeros += zeros;
    totals.min = fmin(totals.min, static_cast<double>(min));
    totals.max = fmax(totals.max, static_cast<double>(max));
    totals.sum += sum;
    totals.squares[1] += squares;
    NUMPROBE_UNROLL
    for (int i = 0; i < kGroupLanes; ++i) totals.buckets[i] += buckets[i];
    *this = {};
  }
};

template <typename Bits>
struct alignas(sizeof(Bits) == 1 ? 8 : 16) GroupBits {
  Bits lanes[kGroupLanes];
};

// A group that has lanes outside the tensor, or unusual elements. `index` is that of its first lane
// in the stretch.
template <typename Element>
NUMPROBE_RARELY void add_group_slowly(const SummaryJob& job, int64_t stretch, int64_t index,
                                      size_t first_lane, BlockKeys keys, const uint32_t* word_keys,
                                      ThreadTotals& totals) {
  for (size_t lane = first_lane; lane < first_lane + kGroupLanes; ++lane, ++index) {
    if (index < 0 || index >= job.stretch) continue;
    const auto bits = static_cast<const typename Element::Bits*>(
        job.data)[job.memory.offset_of(stretch * job.stretch + index)];
    totals.counts.digest += keys.factor * keyed_bits(bits, lane, word_keys);
    add_element(Element::value(bits), lane, keys, job.mask_limit, totals);
  }
}

template <typename Element>
NUMPROBE_ON_DEVICE ThreadTotals run_thread(const SummaryJob& job, int64_t thread, int64_t threads,
                                           const uint32_t* word_keys) {
  using Bits = typename Element::Bits;
  using T = typename Element::Number;
  constexpr int kMostRecentGroups = 32;
  const auto* elements = static_cast<const Bits*>(job.data);
  ThreadTotals totals = no_totals();
  RecentSums<T> recent;
  uint64_t digest = 0;
  for (int64_t unit = thread / kGroupLanes; unit < job.blocks(); unit += threads / kGroupLanes) {
    const int64_t stretch = job.stretches == 1 ? 0 : unit / job.blocks_per_stretch;
    const int64_t start =
        job.stretches == 1 ? job.origin : job.origin + job.starts.offset_of(stretch);
    const int64_t block = (start >> 6) + unit - stretch * job.blocks_per_stretch;
    const BlockKeys keys = block_keys(static_cast<uint64_t>(block));
    const size_t first_lane =
        (static_cast<size_t>(thread % kGroupLanes) ^ keys.shuffle / kGroupLanes) * kGroupLanes;
    const int64_t index = block * 64 + static_cast<int64_t>(first_lane) - start;
    if (index >= 0 && index + kGroupLanes <= job.stretch) {
      GroupBits<Bits> bits;
      if (job.is_dense) {
        bits = *reinterpret_cast<const GroupBits<Bits>*>(elements + index);
      } else {
        NUMPROBE_UNROLL
        for (int i = 0; i < kGroupLanes; ++i)
          bits.lanes[i] = elements[job.memory.offset_of(stretch * job.stretch + index + i)];
      }
      T values[kGroupLanes];
      uint64_t keyed = 0;
      NUMPROBE_UNROLL
      for (size_t i = 0; i < kGroupLanes; ++i) {
        values[i] = Element::value(bits.lanes[i]);
        keyed += keyed_bits(bits.lanes[i], first_lane + i, word_keys);
      }
      if (recent.add(values, first_lane, keys, static_cast<T>(job.mask_limit))) {
        digest += keyed * keys.factor;
        if (recent.groups == kMostRecentGroups) recent.move_to(totals);
        continue;
      }
    }
    add_group_slowly<Element>(job, stretch, index, first_lane, keys, word_keys, totals);
  }
  recent.move_to(totals);
  totals.counts.digest += digest;
  return totals;
}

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
