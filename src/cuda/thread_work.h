// What one CUDA thread does. It is plain C++, so the tests run it on the CPU too.
//
// Eight threads share a block of 64 elements. Each owns eight buckets, which it keeps in registers,
// and takes the eight lanes that the block's shuffle sends there. So no sum needs an atomic, and
// the result never varies.
#pragma once

#include <utility>

#include "cuda/job.h"
#include "cuda/thread_totals.h"
#include "kernels/element.h"

namespace numprobe {

inline constexpr int kWarpLanes = 32;
inline constexpr int kMostRecentGroups = 32;

template <typename Bits>
struct GroupBits {
  Bits lanes[kGroupLanes];
};

// The same as it is loaded. Narrow lanes would be taken apart at once, which waits for the load.
template <typename Bits>
struct alignas(sizeof(Bits) == 1 ? 8 : 16) GroupWords {
  uint32_t words[2 * sizeof(Bits)];
};

// One of a job's blocks.
struct BlockPlace {
  BlockKeys keys;
  int64_t stretch;
  int64_t index;  // Of its first lane in the stretch; negative if it begins before that.
};

NUMPROBE_ON_DEVICE BlockPlace place_of_block(const SummaryJob& job, int64_t unit) {
  const int64_t stretch = job.stretches == 1 ? 0 : unit / job.blocks_per_stretch;
  const int64_t start = job.origin + job.starts.offset_of(stretch);
  const int64_t block = (start >> 6) + unit - stretch * job.blocks_per_stretch;
  return {block_keys(static_cast<uint64_t>(block)), stretch, block * 64 - start};
}

NUMPROBE_ON_DEVICE uint32_t first_lane_of(int64_t thread, const BlockKeys& keys) {
  return (static_cast<uint32_t>(thread) * kGroupLanes ^ static_cast<uint32_t>(keys.shuffle)) & 56;
}

// For a group that has lanes outside the tensor or in two rows, or unusual elements.
template <typename Element>
NUMPROBE_RARELY void add_group_slowly(const SummaryJob& job, int64_t unit, int64_t thread,
                                      const uint32_t* word_keys, ThreadTotals& totals) {
  const BlockPlace place = place_of_block(job, unit);
  const size_t first_lane = first_lane_of(thread, place.keys);
  for (size_t lane = first_lane; lane < first_lane + kGroupLanes; ++lane) {
    const int64_t index = place.index + static_cast<int64_t>(lane);
    if (index < 0 || index >= job.stretch) continue;
    const auto bits = static_cast<const typename Element::Bits*>(
        job.data)[job.memory.offset_of(place.stretch * job.stretch + index)];
    totals.counts.digest += place.keys.factor * keyed_bits(bits, lane, word_keys);
    add_element(Element::value(bits), lane, place.keys, job.mask_limit, totals);
  }
}

// Returns false, having added nothing, if an element is unusual.
template <typename Element, typename T = typename Element::Number>
NUMPROBE_ON_DEVICE bool add_group(const GroupBits<typename Element::Bits>& bits,
                                  uint32_t first_lane, const BlockKeys& keys,
                                  const uint32_t* word_keys, T mask_limit, RecentSums<T>& recent) {
  constexpr size_t kWords = sizeof(typename Element::Bits) == 8 ? 2 : 1;
  const auto* own_keys =
      static_cast<const uint32_t*>(__builtin_assume_aligned(word_keys + first_lane * kWords, 16));
  T values[kGroupLanes];
  uint64_t keyed = 0;
  NUMPROBE_UNROLL
  for (size_t i = 0; i < kGroupLanes; ++i) {
    values[i] = Element::value(bits.lanes[i]);
    keyed += keyed_bits(bits.lanes[i], i, own_keys);
  }
  if (!recent.add(values, first_lane, keys, mask_limit)) return false;
  recent.digest += keyed * keys.factor;
  return true;
}

// The blocks from `first_unit` on, whatever their strides.
template <typename Element>
NUMPROBE_RARELY void add_any_blocks(const SummaryJob& job, int64_t first_unit, int64_t thread,
                                    int64_t threads, const uint32_t* word_keys,
                                    ThreadTotals& totals) {
  using Bits = typename Element::Bits;
  using T = typename Element::Number;
  const Axis row = job.memory.count == 0 ? Axis{1, 1} : job.memory.axes[job.memory.count - 1];
  RecentSums<T> recent;
  for (int64_t unit = first_unit + thread / kGroupLanes; unit < job.blocks();
       unit += threads / kGroupLanes) {
    const BlockPlace place = place_of_block(job, unit);
    const uint32_t first_lane = first_lane_of(thread, place.keys);
    const int64_t index = place.index + first_lane;
    if (index >= 0 && index + kGroupLanes <= job.stretch) {
      const int64_t first = place.stretch * job.stretch + index;
      const bool is_in_row = first % row.size + kGroupLanes <= row.size;
      GroupBits<Bits> bits;
      int64_t offset = 0;
      NUMPROBE_UNROLL
      for (int i = 0; i < kGroupLanes; ++i) {
        offset = i > 0 && is_in_row ? offset + row.stride : job.memory.offset_of(first + i);
        bits.lanes[i] = static_cast<const Bits*>(job.data)[offset];
      }
      if (add_group<Element>(bits, first_lane, place.keys, word_keys,
                             static_cast<T>(job.mask_limit), recent)) {
        if (recent.groups == kMostRecentGroups) recent.move_to(totals);
        continue;
      }
    }
    add_group_slowly<Element>(job, unit, thread, word_keys, totals);
  }
  recent.move_to(totals);
}

struct PackedBlock {
  uint64_t signs;
  uint64_t factor;  // Its high bits are the shuffle.
  int64_t offset;

  [[nodiscard]] NUMPROBE_ON_DEVICE BlockKeys keys() const {
    return {signs, factor, static_cast<size_t>(factor >> 58)};
  }
};

NUMPROBE_ON_DEVICE PackedBlock packed_block(const SummaryJob& job, int64_t unit) {
  const BlockKeys keys = place_of_block(job, unit).keys;
  return {keys.signs, keys.factor, job.memory.offset_of(unit * 64)};
}

// A warp takes 32 blocks at a time. Each thread works out the keys and the place of one, and
// `of_lane(own, lane, unit)` gives those that another has worked out.
template <typename Element, typename OfLane>
NUMPROBE_ON_DEVICE ThreadTotals run_thread(const SummaryJob& job, int64_t thread, int64_t threads,
                                           const uint32_t* word_keys, const OfLane& of_lane) {
  using Bits = typename Element::Bits;
  using T = typename Element::Number;
  constexpr int kBlocksAtOnce = kWarpLanes / kGroupLanes;
  const auto* elements = static_cast<const Bits*>(job.data);
  const auto mask_limit = static_cast<T>(job.mask_limit);
  const auto lane = static_cast<int>(thread & (kWarpLanes - 1));
  const int64_t end = job.packed_blocks / kWarpLanes * kWarpLanes;
  ThreadTotals totals = no_totals();
  RecentSums<T> recent;
  for (int64_t first = thread - lane; first < end; first += threads) {
    const PackedBlock own = packed_block(job, first + lane);
    const auto load = [&](int source) {
      const PackedBlock block = of_lane(own, source, first + source);
      const auto* group = elements + block.offset + first_lane_of(thread, block.keys());
      return std::pair(block, *reinterpret_cast<const GroupWords<Bits>*>(group));
    };
    uint32_t unusual = 0;
    // Each group is loaded a turn ahead, to keep the memory busy.
    auto next = load(lane / kGroupLanes);
    NUMPROBE_UNROLL_TWICE
    for (int turn = 0; turn < kGroupLanes; ++turn) {
      const PackedBlock block = next.first;
      const auto bits = std::bit_cast<GroupBits<Bits>>(next.second);
      // The last loads its own again, which saves a branch.
      next = load(lane / kGroupLanes + (turn + 1 < kGroupLanes ? turn + 1 : turn) * kBlocksAtOnce);
      if (!add_group<Element>(bits, first_lane_of(thread, block.keys()), block.keys(), word_keys,
                              mask_limit, recent))
        unusual |= 1U << turn;
    }
    if (unusual != 0 || recent.groups >= kMostRecentGroups) recent.move_to(totals);
    for (int64_t unit = first + lane / kGroupLanes; unusual != 0;
         unusual >>= 1, unit += kBlocksAtOnce) {
      if ((unusual & 1) != 0) add_group_slowly<Element>(job, unit, thread, word_keys, totals);
    }
  }
  recent.move_to(totals);
  add_any_blocks<Element>(job, end, thread, threads, word_keys, totals);
  return totals;
}

}  // namespace numprobe
