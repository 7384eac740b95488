#pragma once

#include <map>
#include <span>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "record/keep_triggers.h"
#include "record/options.h"
#include "record/ticket.h"
#include "record/value_table.h"
#include "trace/trace_writer.h"

namespace numprobe {

// Names the tensors of calls that have their place in the tree, and writes their records.
class CallWriter {
 public:
  CallWriter(const RecordOptions& options, KeepTriggers watch, TraceWriter& writer,
             SummarySource& source)
      : options_(options), writer_(writer), watch_(std::move(watch)), values_(writer, source) {}

  void begin_step(int64_t number);

  // `call` has no slots yet, and refers to other calls by the ids of their tickets.
  void begin(const Ticket& ticket, Call call, std::span<Argument> inputs);
  void end(const Ticket& ticket, std::span<Argument> outputs, std::span<const Argument> inputs,
           uint16_t flags);
  // For a call that ends as it begins. A gradient that is as it was last time is left out.
  void write_whole(const Ticket& ticket, Call call, std::span<Argument> outputs);

  // For a custom function that has ended: a call whose outputs are the tensors that it has written
  // without an operator. It is left out if there are none.
  void write_changes(const Ticket& ticket, Call call, std::span<Argument> tensors);

  // Whether it must know of each result at once, while the call's tensors are still there.
  [[nodiscard]] bool is_watching() const { return watch_.is_watching(); }

  int64_t take_late_changes() { return values_.take_late_changes(); }
  void settle(const Operand& operand) { values_.settle(operand); }
  void forget_values() { values_.clear(); }
  void expose(uint64_t storage) { values_.expose(storage); }
  void forget(uint64_t storage) { values_.forget(storage); }

 private:
  struct Written {
    CallId id = 0;
    NonFinite inputs;
  };

  Written& written(CallId ticket);
  void write_begin(const Ticket& ticket, Call& call);
  void recognise(Argument& argument, bool anywhere);
  [[nodiscard]] ValueRequest input_request(const Ticket& ticket) const;
  [[nodiscard]] ValueRequest output_request(const Ticket& ticket) const;
  void read_inputs(const Ticket& ticket, std::span<Argument> inputs, std::vector<Slot>& slots);
  Slot read_output(const Ticket& ticket, const Argument& output);
  void keep_offender(std::span<const Argument> inputs, std::span<const Argument> outputs);

  const RecordOptions& options_;
  TraceWriter& writer_;
  KeepTriggers watch_;
  ValueTable values_;
  ValueId last_updated_ = 0;      // The newest value that an optimizer was given.
  std::vector<Slot> slots_;       // Kept for its memory.
  std::vector<Written> written_;  // By the ticket's id.
  std::map<std::pair<std::string_view, std::string_view>, ValueId> last_gradients_;
  std::unordered_set<ValueId> scratch_;  // Filled only while it is watching.
  std::unordered_map<CallId, std::vector<Slot>> kept_for_backward_;
};

}  // namespace numprobe
