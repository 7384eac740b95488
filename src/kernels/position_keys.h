// The pseudo-random numbers that tie digest and sketch to an element's row-major index.
// They define stored data (docs/format.md): a change here is a new format version.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>

namespace numprobe {

// Element i is lane i % 64 of block i / 64.
inline constexpr size_t kBlockLanes = 64;

// One step of SplitMix64.
constexpr uint64_t mix(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

struct BlockKeys {
  uint64_t signs;   // Bit 63 - lane is set where the sketch subtracts the element.
  uint64_t factor;  // Odd, so that no change to a block's sum is multiplied away.
  size_t shuffle;   // The lane's bucket is lane ^ shuffle, so a column spreads over all buckets.
};

constexpr BlockKeys block_keys(uint64_t block) {
  const uint64_t signs = mix(block);
  const uint64_t second = mix(signs);
  return {signs, second | 1, static_cast<size_t>(second >> 58)};
}

constexpr uint32_t word_key(size_t word) { return static_cast<uint32_t>(mix(~word) >> 32) | 1; }

// One odd key for each 32-bit word of a block. Elements of 8 bytes have two words.
inline constexpr auto kWordKeys = [] {
  std::array<uint32_t, 2 * kBlockLanes> keys{};
  for (size_t word = 0; word < keys.size(); ++word) {
    keys[word] = word_key(word);
  }
  return keys;
}();

// What a special element adds to the pattern, in place of its bits. A mask and -Inf are one class
// because a cast turns one into the other.
enum SpecialClass : uint8_t { kNanClass = 1, kHighClass = 2, kLowClass = 3 };

// 0 for an ordinary element.
constexpr uint8_t special_class(double value, double mask_limit) {
  if (value > std::numeric_limits<double>::max()) return kHighClass;
  if (value <= mask_limit) return kLowClass;
  return value > mask_limit ? 0 : kNanClass;
}

// What an element adds to the digest, before its block's factor. `keys` are those of all words.
template <typename Bits>
constexpr uint64_t keyed_bits(Bits bits, size_t lane, const uint32_t* keys) {
  if constexpr (sizeof bits == 8) {
    return (bits & 0xffffffff) * keys[2 * lane] + (bits >> 32) * keys[2 * lane + 1];
  } else {
    return uint64_t{bits} * keys[lane];
  }
}

constexpr bool is_subtracted(const BlockKeys& keys, size_t lane) {
  return (keys.signs << lane) >> 63 != 0;
}

}  // namespace numprobe
