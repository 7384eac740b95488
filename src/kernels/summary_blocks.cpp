#include "kernels/summary_blocks.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/element.h"
#include "kernels/position_keys.h"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/summary_blocks.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numprobe::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kChunkLanes = kChunkBlocks * kBlockLanes;
constexpr size_t kMostLanes = std::min<size_t>(HWY_MAX_BYTES / sizeof(float), 16);
constexpr size_t kCacheLineBytes = 64;

// At most 512 bits, also on SVE, whose vectors may be longer.
template <typename T>
using Tag = hn::CappedTag<T, std::min<size_t>(kMostLanes, 64 / sizeof(T))>;

// A lane-wide multiplication reads the low half of each 64-bit pair, so the odd words' keys are
// kept once more, one place down.
constexpr auto kOddWordKeys = [] {
  auto keys = kWordKeys;
  std::shift_left(keys.begin(), keys.end(), 1);
  return keys;
}();

using WideTag = hn::CappedTag<uint64_t, (kMostLanes + 1) / 2>;

// Terms of the sum of a block's words, each times its key. `words` are those from `first` on.
HWY_INLINE hn::Vec<WideTag> keyed(hn::Vec<Tag<uint32_t>> words, size_t first) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(WideTag(), uint64_t{hn::GetLane(words)} * kWordKeys[first]);
#else
  const Tag<uint32_t> d;
  const auto odd = hn::BitCast(d, hn::ShiftRight<32>(hn::BitCast(WideTag(), words)));
  return hn::Add(hn::MulEven(words, hn::LoadU(d, &kWordKeys[first])),
                 hn::MulEven(odd, hn::LoadU(d, &kOddWordKeys[first])));
#endif
}

// Modulo 2^64. GCC's reduction of 512 bits adds signed numbers, whose overflow is undefined.
HWY_INLINE uint64_t wrapping_sum(hn::Vec<WideTag> terms) {
#if HWY_TARGET <= HWY_AVX3
  const hn::Half<WideTag> half;
  const auto folded = hn::Add(hn::LowerHalf(half, terms), hn::UpperHalf(half, terms));
  return hn::GetLane(hn::SumOfLanes(half, folded));
#else
  return hn::GetLane(hn::SumOfLanes(WideTag(), terms));
#endif
}

// Sketch buckets for one chunk. The high bits of a block's shuffle only choose which vector to add
// to. The low bits would permute lanes, so each of their values gets buckets of its own, and those
// are permuted once, at the end.
template <typename T>
class Buckets {
 public:
  Buckets() { std::fill_n(sums_, hn::Lanes(Tag<T>()) * kBlockLanes, T{0}); }

  // The address of a block's first lane. The sums are aligned so that XOR gives those of the
  // others.
  uintptr_t origin(size_t shuffle) {
    const size_t low = shuffle & (hn::Lanes(Tag<T>()) - 1);
    return reinterpret_cast<uintptr_t>(sums_ + low * kBlockLanes + (shuffle - low));
  }

  static HWY_INLINE void add(uintptr_t origin, size_t lane, hn::Vec<Tag<T>> values,
                             hn::Vec<Tag<T>> signs) {
    const Tag<T> d;
    T* sum =
        reinterpret_cast<T*>(origin ^ (lane * sizeof(T)));  // NOLINT(performance-no-int-to-ptr)
    hn::Store(hn::MulAdd(values, signs, hn::Load(d, sum)), d, sum);
  }

  void collect(T* HWY_RESTRICT sketch) const {
    const Tag<T> d;
    const hn::RebindToSigned<decltype(d)> di;
    for (size_t bucket = 0; bucket < kBlockLanes; bucket += hn::Lanes(d)) {
      auto total = hn::Zero(d);
      for (size_t low = 0; low < hn::Lanes(d); ++low) {
        const auto source =
            hn::Xor(hn::Iota(di, 0), hn::Set(di, static_cast<hwy::MakeSigned<T>>(low)));
        total = hn::Add(total, hn::TableLookupLanes(hn::Load(d, sums_ + low * kBlockLanes + bucket),
                                                    hn::IndicesFromVec(d, source)));
      }
      hn::StoreU(total, d, sketch + bucket);
    }
  }

 private:
  alignas(kBlockLanes * sizeof(T)) T sums_[kMostLanes * kBlockLanes];
};

// For each byte of a block's signs, its eight factors of 1 or -1.
template <typename T>
alignas(64) constexpr auto kSigns = [] {
  std::array<T, size_t{256} * 8> signs{};
  for (size_t i = 0; i < signs.size(); ++i) signs[i] = (i / 8 >> (7 - i % 8) & 1) != 0 ? -1 : 1;
  return signs;
}();

// The factors of a vector of lanes, from `lane` on.
template <typename T>
HWY_INLINE hn::Vec<Tag<T>> signs_from(const uint64_t& signs, size_t lane) {
  const Tag<T> d;
  if constexpr (hn::MaxLanes(d) <= 8) {
    const uint8_t byte = reinterpret_cast<const uint8_t*>(&signs)[7 - lane / 8];
    return hn::Load(d, &kSigns<T>[size_t{byte} * 8 + lane % 8]);
  } else {
    const hn::RebindToUnsigned<decltype(d)> du;
    const auto word = hn::Set(du, reinterpret_cast<const uint32_t*>(&signs)[1 - lane / 32]);
    return hn::CopySignToAbs(hn::Set(d, 1), hn::BitCast(d, hn::Shl(word, hn::Iota(du, lane % 32))));
  }
}

template <typename T>
struct ChunkSums {
  T min;
  T max;
  T sum;
  T squares;
  int64_t zeros;
  uint64_t digest;
  T sketch[kBlockLanes];
};

// The memory after a chunk's own, which is fetched while that is summed.
struct Upcoming {
  const std::byte* bytes;
  size_t for_each_block;
};

// The hot loop. It takes every element for ordinary; the caller sees from the result if one wasn't.
// With no `kBlockWords`, the values are their own words.
template <size_t kBlockWords, typename T>
HWY_NOINLINE ChunkSums<T> sum_chunk(const T* HWY_RESTRICT values, const uint32_t* words,
                                    uint64_t first_block, size_t blocks, Upcoming upcoming) {
  const Tag<T> d;
  const hn::RebindToUnsigned<decltype(d)> du;

  const size_t lanes = hn::Lanes(d);
  const auto zero = hn::Zero(d);

  ChunkSums<T> chunk;
  Buckets<T> buckets;
  auto min = hn::LoadU(d, values);
  auto max = min;
  auto sum = zero;
  auto squares = zero;
  auto zeros = hn::Zero(du);
  uint64_t digest = 0;
  // Made a block ahead, as a bucket's address must not wait for a hash.
  BlockKeys keys[kChunkBlocks + 1];
  keys[0] = block_keys(first_block);
  for (size_t block = 0; block < blocks; ++block, values += kBlockLanes, words += kBlockWords) {
    for (size_t line = 0; line < kBlockLanes * sizeof(T); line += kCacheLineBytes)
      hwy::Prefetch(upcoming.bytes + block * upcoming.for_each_block + line);
    keys[block + 1] = block_keys(first_block + block + 1);
    const uintptr_t origin = buckets.origin(keys[block].shuffle);
    auto block_sum = zero;
    auto block_squares = zero;
    auto terms = hn::Zero(WideTag());
    for (size_t i = 0; i < kBlockWords; i += hn::Lanes(Tag<uint32_t>()))
      terms = hn::Add(terms, keyed(hn::LoadU(Tag<uint32_t>(), words + i), i));
    for (size_t lane = 0; lane < kBlockLanes; lane += lanes) {
      const auto x = hn::LoadU(d, values + lane);
      if constexpr (kBlockWords == 0) terms = hn::Add(terms, keyed(hn::BitCast(du, x), lane));
      min = hn::Min(min, x);
      max = hn::Max(max, x);
      block_sum = hn::Add(block_sum, x);
      block_squares = hn::MulAdd(x, x, block_squares);
      zeros = hn::Sub(zeros, hn::BitCast(du, hn::VecFromMask(d, hn::Eq(x, zero))));
      Buckets<T>::add(origin, lane, x, signs_from<T>(keys[block].signs, lane));
    }
    digest += wrapping_sum(terms) * keys[block].factor;
    sum = hn::Add(sum, block_sum);
    squares = hn::Add(squares, block_squares);
  }
  chunk.min = hn::GetLane(hn::MinOfLanes(d, min));
  chunk.max = hn::GetLane(hn::MaxOfLanes(d, max));
  chunk.sum = hn::GetLane(hn::SumOfLanes(d, sum));
  chunk.squares = hn::GetLane(hn::SumOfLanes(d, squares));
  chunk.zeros = static_cast<int64_t>(hn::GetLane(hn::SumOfLanes(du, zeros)));
  chunk.digest = digest;
  buckets.collect(chunk.sketch);
  return chunk;
}

template <typename T>
struct Range {
  T min;
  T max;

  [[nodiscard]] T peak() const { return min > max ? 0 : std::max(std::abs(min), std::abs(max)); }
};

// Whether the squares of a chunk with this peak can be summed in T without overflow or underflow.
template <typename T>
bool squares_fit(T peak) {
  constexpr auto kLimit = static_cast<T>(sizeof(T) == 4 ? 0x1p40 : 0x1p400);
  return peak == 0 || (peak > 1 / kLimit && peak < kLimit);
}

// Counts the special elements, writes their classes, and copies the chunk with zeros in their
// place. Returns the range of the others.
template <typename T>
Range<T> set_specials_aside(const T* values, size_t count, T mask_limit, T* HWY_RESTRICT ordinary,
                            T* HWY_RESTRICT classes, Summary& counts) {
  const Tag<T> d;
  const auto inf = hn::Set(d, std::numeric_limits<T>::infinity());
  const auto tally = [](size_t lanes) { return static_cast<int64_t>(lanes); };
  auto min = inf;
  auto max = hn::Neg(inf);
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    const auto x = hn::LoadU(d, values + i);
    const auto nan = hn::IsNaN(x);
    const auto high = hn::Eq(x, inf);
    const auto low = hn::Le(x, hn::Set(d, mask_limit));
    const auto special = hn::Or(nan, hn::Or(high, low));
    const int64_t negative_infs = tally(hn::CountTrue(d, hn::Eq(x, hn::Neg(inf))));
    counts.nans += tally(hn::CountTrue(d, nan));
    counts.positive_infs += tally(hn::CountTrue(d, high));
    counts.negative_infs += negative_infs;
    counts.masks += tally(hn::CountTrue(d, low)) - negative_infs;
    counts.zeros += tally(hn::CountTrue(d, hn::Eq(x, hn::Zero(d))));
    min = hn::Min(min, hn::IfThenElse(special, inf, x));
    max = hn::Max(max, hn::IfThenElse(special, hn::Neg(inf), x));
    hn::StoreU(hn::IfThenZeroElse(special, x), d, ordinary + i);
    auto kind = hn::IfThenElseZero(nan, hn::Set(d, kNanClass));
    kind = hn::IfThenElse(high, hn::Set(d, kHighClass), kind);
    hn::StoreU(hn::IfThenElse(low, hn::Set(d, kLowClass), kind), d, classes + i);
  }
  return {hn::GetLane(hn::MinOfLanes(d, min)), hn::GetLane(hn::MaxOfLanes(d, max))};
}

template <typename T>
void add_sums(const ChunkSums<T>& chunk, Range<T> range, double scale, Totals& totals) {
  totals.partial.min = std::min<double>(totals.partial.min, range.min);
  totals.partial.max = std::max<double>(totals.partial.max, range.max);
  totals.sum += static_cast<long double>(chunk.sum) * scale;
  totals.squares += static_cast<long double>(chunk.squares) * scale * scale;
  for (size_t bucket = 0; bucket < kSketchBuckets; ++bucket) {
    totals.sketch[bucket] += chunk.sketch[bucket] * scale;
  }
}

// The second look at a chunk that holds special, huge or tiny elements.
template <typename T>
HWY_NOINLINE void add_unusual_chunk(const T* values, T mask_limit, uint64_t first_block,
                                    size_t blocks, Totals& totals) {
  const size_t count = blocks * kBlockLanes;
  alignas(64) T ordinary[kChunkLanes];
  alignas(64) T classes[kChunkLanes];
  alignas(64) uint32_t class_words[kChunkLanes];
  const Range<T> range =
      set_specials_aside(values, count, mask_limit, ordinary, classes, totals.partial);
  for (size_t i = 0; i < count; ++i) {
    class_words[i] = static_cast<uint32_t>(static_cast<int32_t>(classes[i]));
  }
  int exponent = 0;
  if (!squares_fit(range.peak())) {
    constexpr int kLimit = std::numeric_limits<T>::max_exponent - 8;
    exponent = std::clamp(std::ilogb(range.peak()), -kLimit, kLimit);
    const T factor = std::ldexp(T{1}, -exponent);
    for (size_t i = 0; i < count; ++i) ordinary[i] *= factor;
  }
  const Upcoming nothing{reinterpret_cast<const std::byte*>(ordinary), 0};
  const ChunkSums<T> chunk =
      sum_chunk<kBlockLanes>(ordinary, class_words, first_block, blocks, nothing);
  totals.partial.pattern += chunk.digest;
  add_sums(chunk, range, std::ldexp(1.0, exponent), totals);
}

template <size_t kBlockWords, typename T>
void add_chunk(const T* values, const uint32_t* words, T mask_limit, uint64_t first_block,
               size_t blocks, Upcoming upcoming, Totals& totals) {
  const ChunkSums<T> chunk = sum_chunk<kBlockWords>(values, words, first_block, blocks, upcoming);
  const Range<T> range{chunk.min, chunk.max};
  totals.partial.count += static_cast<int64_t>(blocks * kBlockLanes);
  totals.partial.digest += chunk.digest;
  if (std::isfinite(chunk.squares) && chunk.min > mask_limit && squares_fit(range.peak())) {
    totals.partial.zeros += chunk.zeros;
    add_sums(chunk, range, 1.0, totals);
  } else {
    add_unusual_chunk(values, mask_limit, first_block, blocks, totals);
  }
}

struct ChunkAdder {
  const std::byte* elements;
  double mask_limit;
  uint64_t first_block;
  size_t blocks;
  Totals& totals;

  template <typename Element>
  void operator()(Element /*type*/) const {
    using T = typename Element::Number;
    constexpr size_t kBytes = sizeof(typename Element::Bits);
    constexpr size_t kBlockWords = kBytes == 8          ? 2 * kBlockLanes
                                   : Element::kIsNumber ? 0
                                                        : kBlockLanes;
    alignas(64) T values[kChunkLanes];
    alignas(64) uint32_t words[kChunkLanes];
    if constexpr (!Element::kIsNumber) {
      for (size_t i = 0; i < blocks * kBlockLanes; ++i) {
        const auto bits = load_bits<Element>(elements, i);
        values[i] = Element::value(bits);
        if constexpr (kBytes < 4) words[i] = bits;
      }
    }
    const Upcoming upcoming{elements + blocks * kBlockLanes * kBytes, kBlockLanes * kBytes};
    add_chunk<kBlockWords>(Element::kIsNumber ? reinterpret_cast<const T*>(elements) : values,
                           kBytes < 4 ? words : reinterpret_cast<const uint32_t*>(elements),
                           static_cast<T>(mask_limit), first_block, blocks, upcoming, totals);
  }
};

void add_blocks_on_target(DType dtype, const std::byte* elements, uint64_t first_block,
                          size_t blocks, Totals& totals) {
  visit_element(dtype, ChunkAdder{elements, mask_limit(dtype), first_block, blocks, totals});
}

const char* name_of_target() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace numprobe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numprobe {

HWY_EXPORT(add_blocks_on_target);
HWY_EXPORT(name_of_target);

void add_blocks(DType dtype, const std::byte* elements, uint64_t first_block, size_t blocks,
                Totals& totals) {
  HWY_DYNAMIC_DISPATCH(add_blocks_on_target)(dtype, elements, first_block, blocks, totals);
}

const char* simd_target() { return HWY_DYNAMIC_DISPATCH(name_of_target)(); }

}  // namespace numprobe
#endif
