#include "msprobe/commands/gap.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "import/statistics.h"

namespace numprobe::msprobe {
namespace {

using Kind = DumpLeaf::Kind;
using enum Gap::Size;

Dims squeezed(const Dims& shape) {
  Dims rest;
  for (const int64_t size : shape) {
    if (size != 1) rest.push_back(size);
  }
  return rest;
}

}  // namespace

bool is_device(const DumpLeaf& leaf) {
  const std::string_view name = std::string_view(leaf.value).substr(0, leaf.value.find(':'));
  return leaf.type == "torch.device" || name == "cpu" || name == "cuda" || name == "npu";
}

std::optional<Gap> gap_without_elements(const Row& row) {
  if (row.golden == nullptr) return Gap{kNotCompared, "the golden dump has no such value"};
  const DumpLeaf& target = *row.leaf;
  const DumpLeaf& golden = *row.golden;
  if (target.kind == Kind::kTensor) {
    if (target.shape == golden.shape && element_count(target.shape) == 0) return Gap{};
    return std::nullopt;
  }
  const bool is_same_dtype = target.type.ends_with("dtype") &&
                             dtype_spelled(target.value) != DType::kOpaque &&
                             dtype_spelled(target.value) == dtype_spelled(golden.value);
  if (target.value == golden.value || (target.number && target.number == golden.number) ||
      (is_device(target) && is_device(golden)) || is_same_dtype) {
    return Gap{};
  }
  return Gap{kLarge, fmt::format("it is {}, not {}", target.value, golden.value)};
}

std::optional<Gap> gap_of_shapes(const Dims& golden, const Dims& target) {
  if (golden == target || squeezed(golden) == squeezed(target)) return std::nullopt;
  return Gap{kLarge, fmt::format("its shape is [{}], not [{}]", fmt::join(target, ", "),
                                 fmt::join(golden, ", "))};
}

Gap gap_of(double error, double scale, const Row& row) {
  if (error == 0) return {};
  if (!std::isfinite(error)) return {kLarge, "NaN, Inf or a mask is on one side only"};
  const double roundoff = std::max(info(dtype_spelled(row.leaf->dtype)).roundoff,
                                   info(dtype_spelled(row.golden->dtype)).roundoff);
  if (error <= scale * std::max(0.01, 16 * roundoff)) return {kSmall, ""};
  if (scale == 0) return {kLarge, "the golden tensor is zero"};
  return {kLarge,
          fmt::format("it is off by {:.3g}% of the golden tensor's size", 100 * error / scale)};
}

}  // namespace numprobe::msprobe
