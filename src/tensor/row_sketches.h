// A small sketch of each row of a tensor. docs/format.md defines it.
//
// It depends on an element's index within its row only, so a row keeps its sketch in any batch.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

namespace numprobe {

inline constexpr size_t kRowBuckets = 16;
// A weight has more rows than a batch has tokens, and they are compared in long runs.
inline constexpr size_t kWeightRowBuckets = 4;

// How a tensor is cut into rows, in row-major order.
struct RowCut {
  int64_t width = 0;  // 0 if it is not.
  size_t buckets = kRowBuckets;

  bool operator==(const RowCut&) const = default;
};

struct RowSketch {
  float norm = 0;  // NaN if the row holds NaN or +Inf.
  std::array<float, kRowBuckets> buckets{};
};

// Estimates the Euclidean distance. Infinite if only one row holds NaN or +Inf.
inline float distance(const RowSketch& a, const RowSketch& b) {
  if (std::isnan(a.norm) != std::isnan(b.norm)) return HUGE_VALF;
  std::array<double, 4> squares{};  // Apart, as each addition waits for the one before.
  for (size_t i = 0; i < kRowBuckets; i += squares.size()) {
    for (size_t lane = 0; lane < squares.size(); ++lane) {
      const double apart = a.buckets[i + lane] - b.buckets[i + lane];
      squares[lane] += apart * apart;
    }
  }
  const auto estimate =
      static_cast<float>(std::sqrt(squares[0] + squares[1] + squares[2] + squares[3]));
  // No norm moves further than its row does, which bounds an unlucky sketch.
  return std::max(estimate, std::abs(a.norm - b.norm));
}

// Sketches in memory that somebody else owns, at any alignment.
struct RowsView {
  const std::byte* data = nullptr;
  int64_t count = 0;
  RowCut cut;

  [[nodiscard]] size_t row_bytes() const { return (1 + cut.buckets) * sizeof(float); }
  [[nodiscard]] size_t bytes() const { return static_cast<size_t>(count) * row_bytes(); }

  [[nodiscard]] RowSketch operator[](int64_t row) const {
    RowSketch sketch;
    const std::byte* numbers = data + static_cast<size_t>(row) * row_bytes();
    std::memcpy(&sketch.norm, numbers, sizeof(float));
    cut.buckets == kRowBuckets
        ? std::memcpy(sketch.buckets.data(), numbers + sizeof(float), sizeof sketch.buckets)
        : std::memcpy(sketch.buckets.data(), numbers + sizeof(float), cut.buckets * sizeof(float));
    return sketch;
  }
};

struct RowSketches {
  RowSketches(RowCut own_cut, int64_t rows)
      : cut(own_cut), numbers(static_cast<size_t>(rows) * (1 + cut.buckets)) {}

  RowCut cut;
  std::vector<float> numbers;  // For each row its norm, and then its buckets.

  [[nodiscard]] RowsView view() const {
    return {reinterpret_cast<const std::byte*>(numbers.data()),
            static_cast<int64_t>(numbers.size() / (1 + cut.buckets)), cut};
  }
};

}  // namespace numprobe
