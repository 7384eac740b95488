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

// What a device sends back of a tensor.
struct Arrival {
  uint64_t ticket = 0;
  Summary summary;
  TensorView elements;  // `data` is null unless they were asked for.
};

// Summarises tensors where they lie, in the order of their streams.
class DeviceQueue {
 public:
  // With kRows, the elements are the numbers of RowSketches, and the summary is left out.
  enum class Payload : uint8_t { kNone, kWhole, kSample, kRows };

  DeviceQueue() = default;
  DeviceQueue(const DeviceQueue&) = delete;
  DeviceQueue& operator=(const DeviceQueue&) = delete;
  virtual ~DeviceQueue() = default;

  // Hands over what has arrived; with `waits`, all that was submitted.
  virtual void collect(bool waits, const std::function<void(const Arrival&)>& take) = 0;
};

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
  bool is_exposed = false;   // A kernel that is no operator may have written it.
  bool is_computed = false;  // The framework says that an operator made it.
  // Set if it has been read already. `view.data` is then null unless the elements are at hand.
  std::shared_ptr<const Summary> summary{};
  // Set for a tensor on a device. `submit` returns a ticket at once.
  DeviceQueue* queue = nullptr;
  std::function<uint64_t(DeviceQueue::Payload, const Operand& own)> submit{};
  // For the option `tokens`: the rows to sketch with the summary, and whether to store them or
  // the elements.
  RowCut cut{};
  std::shared_ptr<const RowSketches> rows{};  // Set if a device has sent them already.
  bool stores_rows = false;
  bool stores_elements = false;

  [[nodiscard]] bool has_memory() const { return storage != 0 && view.dtype != DType::kOpaque; }
  [[nodiscard]] TensorView host_view() const { return fetch ? fetch() : view; }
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
