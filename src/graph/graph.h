#pragma once

#include <memory>
#include <unordered_map>

#include "graph/dialect.h"

namespace numprobe {

// The positions along one axis of another value that a value holds, in this order: a slice, a
// permutation or any set of rows.
struct Part {
  ValueId whole = 0;
  size_t axis = 0;
  std::vector<int64_t> positions;
};

// A step as the analyses see it. They ask op() what a call does, and use its name only to show it.
class Graph : public Step {
 public:
  Graph() = default;
  Graph(Step step, std::shared_ptr<const Operators> operators);

  // A blank for a module, a parameter and the like. `call` must be one of `calls`.
  [[nodiscard]] const Operator& op(const Call& call) const {
    return *ops_[static_cast<size_t>(&call - calls.data())];
  }
  [[nodiscard]] const Operator& op(CallId id) const { return *ops_[id]; }
  [[nodiscard]] const Operators& operators() const { return *operators_; }

  // For a comparison. A replay needs the arguments as they were recorded.
  void restate_arguments();

  // Adds a value that is a part of another. Errors flow to it from the whole.
  ValueId add_part(Part part, std::shared_ptr<const Summary> summary);
  // Null if the value is no part.
  [[nodiscard]] const Part* part_of(ValueId value) const;

  // In a run that followed a golden one: the call that put `value` in the place of the run's own
  // tensor, which is its first input. 0 for any other value.
  [[nodiscard]] CallId replacement_of(ValueId value) const;
  [[nodiscard]] ValueId own_value(ValueId value) const {
    return replacement_of(value) != 0 ? calls[replacement_of(value)].inputs[0].value : value;
  }

  // The custom function whose own kernels wrote an unseen value; 0 if that is not known.
  [[nodiscard]] CallId raw_writer_of(ValueId value) const;

 private:
  void note_raw_writes(Call& call);
  void undo_needless_reread(Value& value);

  std::shared_ptr<const Operators> operators_;
  std::vector<const Operator*> ops_;
  std::unordered_map<ValueId, Part> parts_;
  std::unordered_map<ValueId, CallId> replacements_;
  std::unordered_map<ValueId, CallId> raw_writers_;
};

// Whether the call is compiled code, and not the whole backward of one operator.
inline bool is_compiled_region(const Graph& step, CallId id) {
  const Operator& op = step.op(id);
  return step.calls[id].kind == CallKind::kRegion &&
         (op.has(kCompiled) || !(op.has(kNamed) || op.has(kComposite)));
}

}  // namespace numprobe
