#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tensor/layout.h"

namespace numprobe {

// Hands out stretches of a tensor in row-major order, copying only where strides make it necessary.
class RowMajorReader {
 public:
  explicit RowMajorReader(const TensorView& tensor);

  // Elements [first, first + count), packed. Valid until the next call.
  const std::byte* read(int64_t first, int64_t count);

 private:
  [[nodiscard]] const std::byte* address_of(int64_t index) const;

  const std::byte* data_;
  int64_t element_bytes_;
  Axes axes_;
  std::vector<std::byte> scratch_;
};

// The elements of a real tensor as numbers.
class NumberReader {
 public:
  explicit NumberReader(const TensorView& tensor) : reader_(tensor), dtype_(tensor.dtype) {}

  void read(int64_t first, std::span<double> numbers);

 private:
  RowMajorReader reader_;
  DType dtype_;
};

// Elements [first, first + count) of a real tensor as numbers.
std::vector<double> read_numbers(const TensorView& tensor, int64_t first, int64_t count);

// In elements, where the one with this row-major index lies. There must be at least one axis.
inline int64_t element_offset(const Axes& axes, int64_t index) {
  int64_t offset = 0;
  for (size_t axis = axes.size() - 1; axis > 0; --axis) {
    offset += index % axes[axis].size * axes[axis].stride;
    index /= axes[axis].size;
  }
  return offset + index * axes[0].stride;
}

}  // namespace numprobe
