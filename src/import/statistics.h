#pragma once

#include <optional>
#include <string_view>

#include "tensor/layout.h"
#include "tensor/summary.h"

namespace numprobe {

// What other tools keep of a tensor. NaN and Inf among its elements spread to these.
struct Statistics {
  std::optional<double> max;
  std::optional<double> min;
  std::optional<double> mean;
  std::optional<double> norm;
  std::string_view checksum;
};

// As much of a summary as they give. Nothing if they give nothing.
std::optional<Summary> summary_from(const Statistics& statistics, DType dtype, const Dims& shape);

// For "torch.float32", "Float32", "DT_FLOAT" and the like. kOpaque if it is not known.
DType dtype_spelled(std::string_view name);

}  // namespace numprobe
