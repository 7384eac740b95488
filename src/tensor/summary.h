#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "base/rare.h"
#include "tensor/row_sketches.h"
#include "tensor/sketch.h"

namespace numprobe {

// What one pass over a tensor keeps. docs/format.md defines every field.
//
// NaN, Inf and mask values are "special": they are counted, and left out of the statistics and the
// sketch. A complex element counts as two.
struct Summary {
  int64_t count = 0;
  int64_t nans = 0;
  int64_t positive_infs = 0;
  int64_t negative_infs = 0;
  int64_t masks = 0;
  int64_t zeros = 0;
  double min = 0;
  double max = 0;
  double mean = 0;
  double norm = 0;
  uint64_t digest = 0;   // Of all bits and their positions.
  uint64_t pattern = 0;  // Of the positions of special elements, whatever the dtype.
  HeldSketch sketch{};
  Rare<uint64_t> checksum{};  // Of its bytes, if that was asked for.
  // While recording, if they were asked for. A reader finds them in the Value.
  std::shared_ptr<const RowSketches> rows{};

  // Set if it is made of another tool's statistics. It then has no sketch and no pattern, its
  // counts only say "at least one", and its digest is that of the statistics. Never stored.
  struct Excerpt {
    bool has_extremes = false;
    bool has_mean = false;
    bool has_norm = false;
    std::optional<uint64_t> checksum;
  };
  Rare<Excerpt> excerpt{};

  [[nodiscard]] int64_t non_finite() const { return nans + positive_infs + negative_infs; }
  [[nodiscard]] int64_t ordinary() const { return count - non_finite() - masks; }
  [[nodiscard]] double peak() const;  // Largest ordinary magnitude.
  [[nodiscard]] double rms() const;
  // Whether an equal tensor is surely a copy. Zeros, ones and round numbers are equal by chance.
  [[nodiscard]] bool is_distinctive() const;
};

// The summary of two disjoint parts of one tensor, each summarised with its indices in the whole.
Summary merge(const Summary& a, const Summary& b);

// The summary of the tensor times a positive `factor`; the digest is lost.
Summary scaled(const Summary& summary, double factor);

// "min", "max", "mean" or "norm" with NaN and Inf taken in, as a framework would give it.
double plain_statistic(const Summary& summary, std::string_view name);

// That between two vectors of these lengths that are so far apart; 0 if only one is zero.
double cosine_from(double length, double other_length, double distance);

}  // namespace numprobe
