#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "trace/call.h"

namespace numprobe {

// What an allocation is to the optimizer.
struct StorageRole {
  std::optional<std::string_view> owner;  // The module whose parameter it concerns.
  bool from_gradient = false;
};

// Carries a call from its beginning to its end.
struct Ticket {
  int64_t step = -1;
  CallId id = 0;  // 0 if the call is not written. In the trace it may get a lower one.
  CallKind kind = CallKind::kOperator;
  uint16_t flags = 0;
  std::string_view name;
  std::string_view module;
  std::optional<size_t> depth;  // Set if the call encloses others.
  bool is_backward = false;
  bool is_final_state = false;  // A parameter or buffer as the step leaves it.
  bool chosen = false;
  bool keeps_tensors = false;
  bool in_window = false;
  bool closes_window = false;
  bool is_anchor = false;  // For the adapter: stacks inside the call build on its stack.
  bool awaits = false;
  bool is_non_blocking = false;  // What it copies to the host arrives later.
  bool reads_device = false;
  uint32_t scratch = 0;
  bool is_opaque = false;
  bool rereads = false;
  bool is_differentiated_whole = false;
  bool follows_work = false;  // Operators that were not seen may have made its inputs.
  // For an adapter that learns only at the end which node was made, as AutogradState::sequence.
  int64_t sequence = -1;
  bool may_have_node = false;
  StackId stack = 0;
  StorageRole role;
};

}  // namespace numprobe
