#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"

namespace numprobe {

// The edges of one step's data flow, in both directions. A value's sources have lower ids than it.
class DataFlow {
 public:
  explicit DataFlow(const Graph& step);

  // The values that `value` was computed or assembled from.
  [[nodiscard]] std::span<const ValueId> sources(ValueId value) const { return sources_.of(value); }
  [[nodiscard]] std::span<const ValueId> products(ValueId value) const {
    return products_.of(value);
  }

  // The first call that computes with `value` or with a view of it; 0 if there is none.
  [[nodiscard]] CallId first_use(ValueId value) const;

  // The parameter or buffer call that names `value` or what it is a view of; 0 if there is none.
  [[nodiscard]] CallId state_of(ValueId value) const;

  // The collective that made `value`; 0 if none did. A backend may finish a collective with
  // operators of its own, on a buffer that no call returned; that counts as the collective's too.
  [[nodiscard]] CallId collective_of(ValueId value) const;

 private:
  using Lists = std::vector<SmallVector<ValueId, 2>>;

  // The lists of all values, end to end.
  class Edges {
   public:
    Edges() = default;
    explicit Edges(const Lists& lists);

    [[nodiscard]] std::span<const ValueId> of(ValueId value) const {
      return std::span(ends_).subspan(starts_[value], starts_[value + 1] - starts_[value]);
    }

   private:
    std::vector<uint32_t> starts_;
    std::vector<ValueId> ends_;
  };

  void link_backend_buffers(Lists& sources);

  const Step& step_;
  std::unordered_map<ValueId, CallId> backend_buffers_;
  Edges sources_;
  Edges products_;
  std::vector<CallId> first_use_;
  std::vector<CallId> state_;
};

// The tensors among `call`'s inputs that `output` depends on.
std::vector<const Slot*> inputs_for(const Graph& step, const Call& call, const Slot& output);

// The slot in which its producer returned `value`, which must have one.
const Slot& result_slot(const Step& step, ValueId value);

// Whether the call fills uninitialised memory, its first input, with as many elements from another.
// What that memory held does not count.
bool scatters_into_new_memory(const Graph& step, const Call& call);

// Whether an operator's rule says that `value`, or what it is a view of, is no result.
bool is_scratch(const Graph& step, ValueId value);

// Leaves out a kernel's scratch memory, which is partly garbage.
std::vector<const Slot*> tensors_in(const std::vector<Slot>& slots);

// The identity of a collective call, equal on all ranks of its group: those ranks, and the call's
// number among theirs. Sends and receives share the number -1.
using CollectiveKey = std::pair<Dims, int64_t>;
std::unordered_map<CallId, CollectiveKey> collective_keys(const Graph& step);

// The forward call that `call` is, or does the backward of; 0 if that is not known.
CallId forward_of(const Step& step, CallId call);

}  // namespace numprobe
