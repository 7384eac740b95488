#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

#include "base/text_pool.h"
#include "trace/bytes.h"
#include "trace/call.h"
#include "trace/format.h"
#include "trace/record_log.h"
#include "trace/step_ring.h"
#include "trace/tensor_store.h"
#include "trace/trace_index.h"
#include "trace/value.h"

namespace numprobe {

// Writes one process's trace. Every method may throw std::system_error, after which only close()
// may be called. One thread at a time.
class TraceWriter {
 public:
  // Throws RunExistsError if this rank has a trace in `run` already.
  TraceWriter(const std::filesystem::path& run, Process process, Retention retention = {});

  void add_fact(std::string_view key, std::string_view value);
  void add_gap(const Gap& gap);
  StackId add_frame(const Frame& frame);

  void begin_step(int64_t number);
  void end_step();

  ValueId add_value(const Value& value);
  void add_summary(ValueId value, DType dtype, const Summary& summary);
  void add_content(ValueId value, const TensorView& tensor, const Summary& summary);
  void add_rows(ValueId value, const RowsView& rows);
  // Tensors that were left out, as a flight recorder had no room; since the last call.
  int64_t take_dropped() { return std::exchange(dropped_, 0); }

  // Writes all of `call` but its outputs.
  CallId begin_call(const Call& call);
  void end_call(CallId call, uint16_t flags, std::span<const Slot> outputs);

  // `failure` says why the recording ends early, if it does.
  void close(std::span<const Gap> gaps = {}, std::string_view failure = {});

 private:
  ByteWriter& start(RecordType type);
  void finish() { log_.append(record_.bytes()); }
  void define(const ByteWriter& record);
  void finish_in_step();
  void write_text(std::string_view text);
  void write_slots(std::span<const Slot> slots);

  RecordLog log_;
  TensorStore tensors_;
  std::optional<StepRing> ring_;
  bool is_cut_short_ = false;
  int64_t dropped_ = 0;
  TraceIndex index_;
  TextPool texts_;
  ByteWriter record_;
  StackId frames_ = 0;
  CallId calls_ = 0;
  ValueId values_ = 0;
};

}  // namespace numprobe
