#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "trace/call.h"
#include "trace/value.h"

namespace numprobe {

// One step of one rank, in memory. It borrows text and tensors from its trace.
struct Step {
  int64_t number = 0;
  int rank = 0;
  bool finished = false;
  // Indexed by id, so the first element of each is a blank. Calls are in the order they began.
  std::vector<Call> calls{1};
  std::vector<Value> values{1};
  std::span<const Frame> frames;
  std::shared_ptr<const void> owner;  // Of its frames, and an imported step's text.
  // Set if its sketches lie in a mapped file. Takes those that were read out of memory again.
  std::function<void()> release_pages;
  // Each call's name in the files that it was imported from, if they name their calls.
  std::vector<std::string_view> entries;
  // The source shows only some calls and no data flow, so its edges were found by content. Many are
  // missing.
  bool has_inferred_edges = false;

  [[nodiscard]] CallId call_end() const { return static_cast<CallId>(calls.size()); }

  // The innermost frame outside the framework. Backward work without code of its own gets that of
  // its forward call.
  [[nodiscard]] const Frame* source_of(CallId call) const;

  // The summary that holds a value's statistics: its own, or its base's if it only rearranges it.
  [[nodiscard]] const Summary* statistics_of(ValueId value) const;

  // Its elements in order, though not always in its shape. `data` is null if they were not kept.
  [[nodiscard]] TensorView content_of(ValueId id) const;

  // The number in a tensor of one element.
  [[nodiscard]] std::optional<double> item(ValueId value) const;

  // The innermost call of `kind` that is or encloses `call`; 0 if there is none.
  [[nodiscard]] CallId enclosing(CallId call, CallKind kind) const;
};

}  // namespace numprobe
