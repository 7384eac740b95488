#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/small_vector.h"
#include "tensor/dtype.h"

namespace numprobe {

using Dims = SmallVector<int64_t, 4>;

// Writer and reader both check these.
inline constexpr size_t kMaxDims = 64;
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

bool within_limits(const Dims& shape);
int64_t element_count(const Dims& shape);
Dims row_major_strides(const Dims& shape);

// The numbers in such text as "(2, 3)". Nothing if they are no valid shape.
std::optional<Dims> shape_in(std::string_view text);

struct Layout {
  Dims shape;
  Dims strides;  // In elements.

  static Layout row_major(const Dims& shape) { return {shape, row_major_strides(shape)}; }
  bool operator==(const Layout&) const = default;
};

struct Axis {
  int64_t size;
  int64_t stride;

  bool operator==(const Axis&) const = default;
};
using Axes = SmallVector<Axis, 3>;

// The fewest axes that visit the same offsets in the same order. Equal for a tensor and its
// reshapes.
Axes traversal(const Layout& layout);

// The fewest axes that visit the same set of offsets. Equal for a tensor and its transposes and
// broadcasts.
Axes footprint(const Layout& layout);

// Elements from the first offset to one past the last. Strides must not be negative.
int64_t extent(const Layout& layout);

// For a view with the footprint of `base`: its traversal, in row-major indices of `base`. Two
// views with equal results arrange their bases alike, however those lie in memory.
Axes traversal_within(const Layout& view, const Layout& base);

// Host memory that somebody else owns.
struct TensorView {
  const void* data = nullptr;
  DType dtype = DType::kOpaque;
  Layout layout;
};

// A complex tensor as its parts, with a last axis of two. Other tensors are returned unchanged.
TensorView as_real(const TensorView& tensor);

// Where a rank's part lies in the tensor that all ranks hold together.
struct Shard {
  Dims whole_shape;
  Dims offset;
  bool partial = false;  // The whole is the sum of the ranks' tensors.

  bool operator==(const Shard&) const = default;
};

bool fits(const Shard& shard, const Dims& shape);

}  // namespace numprobe
