// Counts of elements by size and sign. Unlike the summary they are made only on request.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/workers.h"
#include "tensor/layout.h"

namespace numprobe {

struct NarrowFormat {
  std::string_view name;
  double overflow;   // The smallest magnitude that rounds past its largest number.
  double underflow;  // The largest magnitude that rounds to zero.
};

inline constexpr std::array<NarrowFormat, 3> kNarrowFormats{{
    {"fp16", 65520, 0x1p-25},
    {"fp8_e4m3", 464 + 0x1p-44, 0x1p-10},
    {"fp8_e5m2", 61440, 0x1p-17},
}};

struct DistributionRequest {
  std::vector<double> bounds;  // Ascending.
  bool ranges = false;
  bool directions = false;
  double tiny = 0;

  [[nodiscard]] bool is_empty() const {
    return bounds.empty() && !ranges && !directions && tiny == 0;
  }
};

// What was not asked for is empty. NaN counts nowhere.
struct Distribution {
  Dims histogram;                   // Up to and including each bound, and above the last.
  Dims ranges;                      // For each narrow format: overflows, underflows.
  Dims tiny;                        // The one count of magnitudes below the request's.
  std::vector<uint8_t> directions;  // Bit i % 8 of byte i / 8 is set if element i is above 0.
};

Distribution distribution_of(const TensorView& tensor, const DistributionRequest& request,
                             Workers& workers);

// A sample has the elements 0, n, 2n and so on, with this n.
int64_t sample_stride(int64_t count);
std::vector<double> sample_of(const TensorView& tensor);

}  // namespace numprobe
