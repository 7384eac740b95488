// The keys slice and request_id: a part of each tensor in place of the whole.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tensor/layout.h"

namespace numprobe {

// `begin` and `end` count as in a slice of Python's.
struct Crop {
  size_t axis = 0;
  std::optional<int64_t> size;  // Only tensors that have this length there are cropped.
  int64_t begin = 0;
  int64_t end = INT64_MAX;
};

struct CroppedTensor {
  std::vector<std::byte> elements;
  TensorView view;
};

// Nothing if no crop applies, or the elements were not kept. Of several on an axis the last counts.
std::optional<CroppedTensor> cropped(const TensorView& content, const Dims& shape,
                                     std::span<const Crop> crops);

}  // namespace numprobe
