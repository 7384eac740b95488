#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "tensor/layout.h"
#include "trace/call.h"

namespace numprobe {

// A live tensor as an adapter describes it. It does not keep the tensor alive.
struct Operand {
  TensorView view;  // `data` may be a device address.
  // Names the allocation, and is never given to another one. 0 for a tensor with no memory to read.
  uint64_t storage = 0;
  std::optional<Shard> shard;
  // Set where `view.data` cannot be read in place. Gives a host copy, valid until the next fetch.
  std::function<TensorView()> fetch;
};

struct Argument {
  std::string_view name;
  uint32_t index = 0;  // As in Slot.
  std::optional<Operand> tensor;
  Scalar scalar;
  bool written = false;  // A result that the call wrote into memory that it was given.
};

}  // namespace numprobe
