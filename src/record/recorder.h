#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "record/call_recorder.h"
#include "record/options.h"
#include "trace/trace_writer.h"

namespace numprobe {

// One process's recording: its steps, and the promise that nothing in it stops the user's run.
// After the constructor no method throws. A call that cannot be recorded is counted as a gap; a
// trace that cannot be written ends the recording with one warning. One thread at a time.
class Recorder {
 public:
  using Warn = std::function<void(const std::string&)>;

  // Throws RunExistsError rather than replace a trace, and Error for a baseline it cannot read.
  Recorder(std::filesystem::path run, RecordOptions options, Process process, Warn warn);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder() { close(); }

  [[nodiscard]] const RecordOptions& options() const { return options_; }
  // Whether calls are wanted now. If not, adapters should get out of the way.
  [[nodiscard]] bool is_active() const { return is_open() && step_chosen_ && !is_paused_; }
  // Whether this or a later step may be wanted.
  [[nodiscard]] bool is_open() const { return calls_ || dumps_kernels_; }
  [[nodiscard]] int64_t step() const { return step_; }
  [[nodiscard]] int rank() const { return rank_; }
  // Only while it is open.
  [[nodiscard]] Workers& workers() const { return *workers_; }
  void warn(const std::string& message) const { warn_(message); }
  void next_step() { go_to_step(step_ + 1); }
  // `number` must be above those of all steps that hold a call.
  void go_to_step(int64_t number);
  void pause(bool is_paused);

  Ticket begin(const CallStart& start, std::span<Argument> inputs);
  void end(const Ticket& ticket, std::span<Argument> outputs, std::span<const Argument> inputs = {},
           bool failed = false);
  Ticket snapshot(const CallStart& start, std::span<Argument> values);
  void enter_node(uint64_t key, int64_t sequence, const CallStart& start);
  void enter_node(uint64_t key, const Ticket& forward, const CallStart& start);
  bool is_in_node(uint64_t key) { return !is_active() || (step_begun_ && calls_->is_in_node(key)); }
  void reread(const CallStart& start, std::span<Argument> tensors);
  void expose(uint64_t storage);
  void settle(const Operand& operand);
  void forget(uint64_t storage);
  void declare_split(const std::string& parameter, const Split& split) {
    if (calls_) calls_->declare_split(parameter, split);
  }

  // Reads a tensor now, for a call that will be recorded when the tensor is gone.
  [[nodiscard]] Summary summarize(const TensorView& tensor, const std::optional<Shard>& shard = {});

  StackId add_frame(const Frame& frame);
  void add_fact(std::string_view key, std::string_view value);
  void add_gap(std::string_view what, std::string_view example);

  // The current step stays unfinished if the run was `interrupted`.
  void close(bool interrupted = false);
  // For the child of a fork, which must leave its parent's file alone.
  void abandon();

 private:
  template <typename Work>
  void guarded(const Work& work);
  template <typename Work>
  void in_step(const Work& work);
  void open(Process process);
  void collect();
  void end_step();
  void give_up(const std::string& cause);

  std::filesystem::path run_;
  RecordOptions options_;
  Warn warn_;
  std::unique_ptr<Workers> workers_;
  std::unique_ptr<TraceWriter> writer_;
  std::unique_ptr<CallRecorder> calls_;
  std::vector<Gap> gaps_;
  int64_t step_ = 0;
  int rank_ = 0;
  bool step_chosen_;
  bool is_paused_ = false;
  bool dumps_kernels_ = false;
  bool step_begun_ = false;
  bool has_recorded_ = false;
};

}  // namespace numprobe
