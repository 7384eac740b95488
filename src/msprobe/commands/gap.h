#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "msprobe/commands/rows.h"

namespace numprobe::msprobe {

// How far apart the two values of a row are, whatever the cause.
struct Gap {
  enum class Size : uint8_t { kNone, kSmall, kLarge, kNotCompared };

  Size size = Size::kNone;
  std::string reason;  // For the last two.
};

// Settles every row but those with two tensors that have elements.
std::optional<Gap> gap_without_elements(const Row& row);

// Nothing if the shapes differ at most by axes of one element.
std::optional<Gap> gap_of_shapes(const Dims& golden, const Dims& target);

// Large past 1% of `scale`, or 16 roundings if that is more. An error that is not finite stands for
// NaN or Inf on one side.
Gap gap_of(double error, double scale, const Row& row);

// Such an argument may differ between two runs.
bool is_device(const DumpLeaf& leaf);

}  // namespace numprobe::msprobe
