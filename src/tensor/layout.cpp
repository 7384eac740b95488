#include "tensor/layout.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "base/number_set.h"

namespace numprobe {
namespace {

void append_merged(Axes& axes, Axis inner) {
  if (inner.size == 1) return;
  if (!axes.empty() && axes.back().stride == inner.stride * inner.size) {
    axes.back() = {axes.back().size * inner.size, inner.stride};
  } else {
    axes.push_back(inner);
  }
}

}  // namespace

bool within_limits(const Dims& shape) {
  if (shape.size() > kMaxDims) return false;
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || size > kMaxElements / count) return false;
    count *= std::max<int64_t>(size, 1);
  }
  return true;
}

int64_t element_count(const Dims& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

Dims row_major_strides(const Dims& shape) {
  Dims strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;) strides[dim - 1] = strides[dim] * shape[dim];
  return strides;
}

Axes traversal(const Layout& layout) {
  Axes axes;
  for (size_t dim = 0; dim < layout.shape.size(); ++dim) {
    append_merged(axes, {layout.shape[dim], layout.strides[dim]});
  }
  return axes;
}

Axes footprint(const Layout& layout) {
  Axes sorted;
  for (const Axis axis : traversal(layout)) {
    if (axis.stride != 0) sorted.push_back(axis);
  }
  if (sorted.size() < 2) return sorted;
  std::ranges::sort(sorted, std::greater{}, &Axis::stride);
  Axes axes;
  for (const Axis axis : sorted) append_merged(axes, axis);
  return axes;
}

int64_t extent(const Layout& layout) {
  int64_t last = 0;
  for (size_t dim = 0; dim < layout.shape.size(); ++dim) {
    if (layout.shape[dim] == 0) return 0;
    last += (layout.shape[dim] - 1) * layout.strides[dim];
  }
  return last + 1;
}

Axes traversal_within(const Layout& view, const Layout& base) {
  struct BaseAxis {
    Axis memory;
    int64_t index_stride;
  };
  const Axes memory_axes = traversal(base);
  std::vector<BaseAxis> base_axes;
  int64_t index_stride = 1;
  for (size_t axis = memory_axes.size(); axis-- > 0;) {
    if (memory_axes[axis].stride > 0) base_axes.push_back({memory_axes[axis], index_stride});
    index_stride *= memory_axes[axis].size;
  }
  std::ranges::sort(base_axes, std::greater{}, [](BaseAxis axis) { return axis.memory.stride; });

  Axes axes;
  for (const Axis axis : traversal(view)) {
    if (axis.stride == 0) append_merged(axes, axis);
    // An axis spans a range of memory strides; it takes from each base axis the part they share.
    for (const auto& [memory, stride] : base_axes) {
      const int64_t low = std::max(axis.stride, memory.stride);
      const int64_t high = std::min(axis.stride * axis.size, memory.stride * memory.size);
      if (high > low) append_merged(axes, {high / low, low / memory.stride * stride});
    }
  }
  return axes;
}

TensorView as_real(const TensorView& tensor) {
  TensorView real = tensor;
  if (!is_complex(tensor.dtype)) return real;
  real.dtype = info(tensor.dtype).component;
  for (int64_t& stride : real.layout.strides) stride *= 2;
  real.layout.shape.push_back(2);
  real.layout.strides.push_back(1);
  return real;
}

bool fits(const Shard& shard, const Dims& shape) {
  if (shard.whole_shape.size() != shape.size() || shard.offset.size() != shape.size()) return false;
  if (!within_limits(shard.whole_shape)) return false;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shard.offset[dim] < 0 || shard.offset[dim] > shard.whole_shape[dim] - shape[dim]) {
      return false;
    }
  }
  return true;
}

std::optional<Dims> shape_in(std::string_view text) {
  constexpr std::string_view kDigits = "-0123456789";
  Dims shape;
  while (text.find_first_of(kDigits) != std::string_view::npos && shape.size() <= kMaxDims) {
    text.remove_prefix(text.find_first_of(kDigits));
    const std::string_view digits = text.substr(0, text.find_first_not_of(kDigits));
    const auto size = number_after("", digits);
    if (!size) return std::nullopt;
    shape.push_back(*size);
    text.remove_prefix(digits.size());
  }
  return within_limits(shape) ? std::optional(shape) : std::nullopt;
}

}  // namespace numprobe
