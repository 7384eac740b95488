#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "record/operand.h"

namespace numprobe {

// Stands in for a tensor that was read while a compiled graph ran, in calls recorded afterwards.
struct FrozenTensor {
  DType dtype = DType::kOpaque;
  Dims shape;
  std::shared_ptr<const Summary> summary;
  std::vector<std::byte> elements;  // Row-major. Empty unless they may have to be kept.

  [[nodiscard]] Operand operand() const {
    Operand operand;
    operand.view = {elements.empty() ? nullptr : elements.data(), dtype, Layout::row_major(shape)};
    operand.storage = summary ? summary->digest | uint64_t{1} << 63 : 0;
    operand.is_anonymous = true;
    operand.summary = summary;
    return operand;
  }
};

}  // namespace numprobe
