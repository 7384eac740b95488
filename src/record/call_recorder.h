#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "record/call_tree.h"
#include "record/offender_watch.h"
#include "record/operand.h"
#include "record/options.h"
#include "record/selection.h"
#include "record/value_table.h"
#include "trace/trace_writer.h"

namespace numprobe {

// What an adapter says of a call as it begins. The text must outlive the step.
struct CallStart {
  CallKind kind = CallKind::kOperator;
  std::string_view name;
  std::optional<std::string_view> module;  // The enclosing one if not given.
  std::optional<Phase> phase;              // Worked out from the call's place if not given.
  uint16_t flags = 0;
  StackId stack = 0;
  CallId forward = 0;
  AutogradState autograd;
  bool awaits = false;  // Asynchronous writes to its results have finished when it ends.
  // The operators inside and around it are not seen, whatever the level.
  bool is_opaque = false;
  // Its backward will be one call, which takes this call's arguments and results too.
  bool is_differentiated_whole = false;
};

// Carries a call from its beginning to its end.
struct Ticket {
  int64_t step = -1;
  CallId id = 0;  // 0 if the call is not written.
  CallKind kind = CallKind::kOperator;
  uint16_t flags = 0;
  std::string_view name;
  std::string_view module;
  std::optional<size_t> depth;  // Set if the call encloses others.
  bool is_backward = false;
  bool chosen = false;
  bool keeps_tensors = false;
  bool in_window = false;
  bool closes_window = false;
  bool is_anchor = false;  // For the adapter: stacks inside the call build on its stack.
  bool awaits = false;
  bool is_opaque = false;
  bool is_differentiated_whole = false;
  StackId stack = 0;
  ValueTable::Role role;
  NonFinite non_finite;  // Among the inputs.
};

// Turns the calls of one step after another into records: places each in the tree, asks the
// selection, and names its tensors.
class CallRecorder {
 public:
  CallRecorder(const RecordOptions& options, Process process, OffenderWatch watch,
               TraceWriter& writer, Workers& workers);

  void begin_step(int64_t number);

  Ticket begin(const CallStart& start, std::span<Argument> inputs);
  // `inputs` are those of begin() if they are still alive, for keeping an offender's tensors.
  void end(const Ticket& ticket, std::span<Argument> outputs, std::span<const Argument> inputs,
           bool failed);

  // Records values that no call passes: a parameter, a buffer, a gradient, a named value. A
  // gradient that is as it was when last recorded is left out.
  Ticket snapshot(const CallStart& start, std::span<Argument> values);

  // Backward work on this thread now belongs to another node. `key` tells nodes apart; `sequence`
  // leads to the forward call, unless `start` names a module itself.
  void enter_node(uint64_t key, int64_t sequence, const CallStart& start);
  // The same where the adapter knows the forward call.
  void enter_node(uint64_t key, const Ticket& forward, const CallStart& start);
  bool is_in_node(uint64_t key) { return tree_.is_in_node(key); }

  // Waits for the summaries that a device still owes.
  void collect() { values_.collect(true); }
  void forget_values() { values_.clear(); }
  void forget(uint64_t storage) { values_.forget(storage); }
  [[nodiscard]] std::vector<std::string> unused_patterns() const { return selection_.unused(); }

 private:
  void open_node(uint64_t key, const CallTree::ForwardCall& forward, CallStart start);
  void recognise(Argument& argument, bool anywhere);
  void recognise_results(const Ticket& ticket, std::span<Argument> outputs,
                         std::span<const Argument> inputs);
  Ticket admit(const CallStart& start, const Call& call, const CallTree::Scope& outer);
  Call place(const CallStart& start, const CallTree::Scope& outer, const ValueTable::Role& role);
  ValueTable::Role role_of(const CallStart& start, std::span<const Argument> inputs);
  void declare_shards(const Ticket& ticket, std::span<Argument> arguments, std::string_view side);
  [[nodiscard]] ValueRequest input_request(const Ticket& ticket,
                                           const CallTree::Scope& outer) const;
  [[nodiscard]] ValueRequest output_request(const Ticket& ticket) const;
  std::vector<Slot> read_inputs(Ticket& ticket, std::span<Argument> inputs, ValueRequest request);
  ValueId read_output(const Ticket& ticket, const Argument& output);
  void keep_offender(std::span<const Argument> inputs, std::span<const Argument> outputs);

  const RecordOptions& options_;
  Process process_;
  TraceWriter& writer_;
  Selection selection_;
  OffenderWatch watch_;
  ValueTable values_;
  CallTree tree_;
  std::map<std::pair<std::string_view, std::string_view>, ValueId> last_gradients_;
  std::unordered_map<CallId, std::vector<Slot>> kept_for_backward_;
  int64_t step_ = -1;
  bool has_finished_module_ = false;
};

}  // namespace numprobe
