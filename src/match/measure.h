#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <tuple>

#include "base/rare.h"
#include "graph/graph.h"
#include "graph/magnitude.h"
#include "kernels/difference.h"

namespace numprobe {

// The same step of the two runs.
struct Sides {
  const Graph& golden;
  const Graph& target;
};

// How far a target value is from a golden one.
struct Measure {
  enum class State : uint8_t {
    kUnknown,  // One side was not read, or the shapes do not correspond.
    kIdentical,
    kDifferent,
    kAlike,  // Only statistics were kept, and they are equal.

  };

  State state = State::kUnknown;
  bool specials_differ = false;
  double distance = 0;  // Euclidean, over the ordinary elements.
  double scale = 0;     // The golden norm, or the target's if that is zero.
  Rare<Difference> exact;
  // Set if only statistics were kept. `distance` is then a lower bound, and this a guess: infinite
  // if there are only checksums.
  Rare<double> likely_distance;

  auto fields() {
    return std::tie(state, distance, scale, specials_differ, exact, likely_distance);
  }

  [[nodiscard]] bool is_known() const { return state != State::kUnknown; }
  [[nodiscard]] double relative() const { return scale > 0 ? distance / scale : 0; }
  // The distance, or infinity if NaN, Inf or masks are in other places.
  [[nodiscard]] double error() const;
  // The error to allow for in what is computed from the value.
  [[nodiscard]] double passed_on() const { return std::max(error(), likely_distance.value_or(0)); }
};

// Whether one shape only merges or splits the other's axes.
bool correspond(const Dims& a, const Dims& b);

// From the summaries alone.
Measure estimate(Sides sides, ValueId golden, ValueId target);

// For shapes that hold the same axes in another order, such as [batch, seq] and [seq, batch]: from
// the statistics, which no order changes. Unknown for other shapes.
Measure estimate_permuted(Sides sides, ValueId golden, ValueId target);

// Exactly if both runs kept the tensors, else like estimate().
Measure measure(Sides sides, ValueId golden, ValueId target, Workers& workers);

}  // namespace numprobe
