#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "tensor/layout.h"
#include "tensor/summary.h"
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
  // `storage` is only an address, which a later allocation may get too, and the tensor may move.
  // Such a value is known again by its content.
  bool is_anonymous = false;
  bool is_computed = false;  // The framework says that an operator made it.
  // Set if it has been read already. `view.data` is then null unless the elements are at hand.
  std::shared_ptr<const Summary> summary{};
};

struct Argument {
  std::string_view name;
  uint32_t index = 0;  // As in Slot.
  std::optional<Operand> tensor;
  Scalar scalar;
  bool written = false;  // A result that the call wrote into memory that it was given.
  bool requires_grad = false;
};

}  // namespace numprobe
