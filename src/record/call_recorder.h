#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "record/backlog.h"
#include "record/call_tree.h"
#include "record/call_writer.h"
#include "record/operand.h"
#include "record/options.h"
#include "record/row_choice.h"
#include "record/selection.h"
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
  const NodeOrigin* origin = nullptr;  // Set if it is a node of a graph that says where from.
  AutogradState autograd;
  uint32_t scratch = 0;  // Bit i is set if result i is no result, and may hold anything.
  bool awaits = false;   // Asynchronous writes to its results have finished when it ends.
  // The operators inside and around it are not seen, whatever the level.
  bool is_opaque = false;
  bool rereads = false;  // Work that was not seen may have written to its inputs.
  // Its backward will be one call, which takes this call's arguments and results too.
  bool is_differentiated_whole = false;
};

// Takes the calls of one step after another: places each in the tree, asks the selection, and
// hands it to the writer.
class CallRecorder {
 public:
  CallRecorder(const RecordOptions& options, Process process, KeepTriggers watch,
               TraceWriter& writer, Workers& workers);

  void begin_step(int64_t number);

  Ticket begin(const CallStart& start, std::span<Argument> inputs);
  // `inputs` are those of begin() if they are still alive, for keeping an offender's tensors.
  void end(const Ticket& ticket, std::span<Argument> outputs, std::span<const Argument> inputs,
           bool failed);

  // Records values that no call passes: a parameter, a buffer, a gradient, a named value.
  Ticket snapshot(const CallStart& start, std::span<Argument> values);

  // Reads the arguments and results ("out") of a custom function again, now that it has ended.
  void reread(const CallStart& start, std::span<Argument> tensors);
  void expose(uint64_t storage);

  // Backward work on this thread now belongs to another node. `key` tells nodes apart; `sequence`
  // leads to the forward call, unless `start` names a module itself.
  void enter_node(uint64_t key, int64_t sequence, const CallStart& start);
  // The same where the adapter knows the forward call.
  void enter_node(uint64_t key, const Ticket& forward, const CallStart& start);
  bool is_in_node(uint64_t key) { return tree_.is_in_node(key); }

  // For a parameter that says itself how it is split.
  void declare_split(const std::string& parameter, const Split& split) {
    own_splits_[parameter] = split;
  }

  // Waits for the summaries that a device still owes.
  void collect() { backlog_.finish(); }
  [[nodiscard]] bool has_backlog() const { return !backlog_.is_empty(); }
  int64_t take_late_changes() { return writer_.take_late_changes(); }
  void settle(const Operand& operand) {
    if (!backlog_.is_empty()) backlog_.finish();
    writer_.settle(operand);
  }
  void forget_values();
  void forget(uint64_t storage);
  [[nodiscard]] std::vector<std::string> unused_patterns() const { return selection_.unused(); }

 private:
  using Writing = void (CallWriter::*)(const Ticket&, Call, std::span<Argument>);

  void follow_graph(CallStart& start);
  void open_graph_module(const NodeOrigin::Module& module, std::string_view root);
  Ticket begin_placed(const CallStart& start, std::span<Argument> inputs);
  bool is_new_node(const Ticket& ticket, int64_t sequence);
  void claim_node(const Ticket& ticket, int64_t sequence);
  void open_node(uint64_t key, const CallTree::ForwardCall& forward, CallStart start);
  Ticket admit(const CallStart& start, const Call& call, const CallTree::Scope& outer);
  Call place(const CallStart& start, const CallTree::Scope& outer, const StorageRole& role);
  StorageRole role_of(const CallStart& start, std::span<const Argument> inputs);
  void declare_shards(const Ticket& ticket, std::span<Argument> arguments, std::string_view side);
  void forget_new_memory(std::span<const Argument> outputs, std::span<const Argument> inputs);
  [[nodiscard]] bool must_put_off(std::span<const Argument> arguments, bool rereads = false) const;
  void write(Writing writing, const Ticket& ticket, Call call, std::span<Argument> arguments);

  const RecordOptions& options_;
  Process process_;
  Selection selection_;
  RowChoice rows_{!options_.retention.keeps_all()};
  SummarySource source_;
  CallWriter writer_;
  Backlog backlog_{source_};
  CallTree tree_;
  GraphModules graph_modules_;
  bool has_graph_modules_ = false;
  std::unordered_map<uint64_t, StorageRole> roles_;
  std::unordered_map<std::string, Split> own_splits_;
  CallId calls_ = 0;
  int64_t step_ = -1;
  bool has_finished_module_ = false;
};

}  // namespace numprobe
