#include "record/recorder.h"

#include <fmt/format.h>

#include <algorithm>
#include <system_error>
#include <tuple>

#include "kernels/summarize.h"
#include "trace/following.h"
#include "trace/run.h"

namespace numprobe {
namespace {

// Each rank removes its own old trace; one of them also removes those that no rank will replace.
void make_room(const std::filesystem::path& run, const RecordOptions& options, Process process) {
  remove_trace(trace_path(run, process.rank));
  for (int earlier = 0; earlier < process.rank; ++earlier) {
    if (options.ranks.contains(earlier)) return;
  }
  for (const auto& [rank, trace] : traces_in(run)) {
    if ((rank >= process.world_size || !options.ranks.contains(rank)) && !File::is_locked(trace))
      remove_trace(trace);
  }
}

// Equal on all ranks of a job; empty if no launcher tells.
std::string job_identity() {
  std::string text;
  for (const char* name : {"TORCHELASTIC_RUN_ID", "MASTER_PORT", "MS_SCHED_PORT", "SLURM_JOB_ID"}) {
    if (const char* value = std::getenv(name)) text.append(value).push_back(' ');
  }
  return text.empty() ? "" : fmt::format("{:08x}", checksum(std::as_bytes(std::span(text))));
}

}  // namespace

Recorder::Recorder(std::filesystem::path run, RecordOptions options, Process process, Warn warn)
    : run_(std::move(run)),
      options_(std::move(options)),
      warn_(std::move(warn)),
      step_chosen_(options_.steps.contains(0)) {
  if (options_.rank) process = {*options_.rank, std::max(process.world_size, *options_.rank + 1)};
  rank_ = process.rank;
  if (!options_.ranks.contains(process.rank)) return;
  try {
    open(process);
  } catch (const std::system_error& error) {
    give_up(error.what());
  }
}

void Recorder::open(Process process) {
  if (options_.level == Level::kKernel) {
    const std::filesystem::path dump = run_ / fmt::format("rank_{}", process.rank);
    if (options_.overwrite && std::ranges::count(kernel_dumps_in(run_), dump) > 0)
      std::filesystem::remove_all(dump);
    if (std::filesystem::exists(dump) || !traces_in(run_).empty()) {
      throw RunExistsError(
          run_.string() +
          " already holds a recording. Choose another folder, or ask to overwrite.");
    }
    dumps_kernels_ = true;
    return;
  }
  // To stop this job would be as wrong as to delete that one's trace.
  if (File::is_locked(trace_path(run_, process.rank))) {
    return warn_(
        fmt::format("another job is recording rank {} into {}. This one goes on unrecorded.",
                    process.rank, run_.string()));
  }
  KeepTriggers watch(options_, process.rank);
  if (options_.overwrite) make_room(run_, options_, process);
  writer_ =
      std::make_unique<TraceWriter>(std::filesystem::absolute(run_), process, options_.retention);
  if (process.world_size > 1) writer_->add_fact("job", job_identity());
  writer_->add_fact("numprobe", NUMPROBE_VERSION);
  writer_->add_fact("level", to_string(options_.level));
  if (!options_.ranks.text().empty()) writer_->add_fact("ranks", options_.ranks.text());
  if (options_.checksum != Checksum::kNone)
    writer_->add_fact("checksum", to_string(options_.checksum));
  if (options_.perturb != Perturbation::kNone)
    writer_->add_fact("perturbation", to_string(options_.perturb));
  if (options_.tokens) writer_->add_fact("tokens", "yes");
  if (options_.for_follow || std::ranges::count(options_.tensors, "*") > 0)
    writer_->add_fact(kFollowableFact, "yes");
  if (options_.fix) writer_->add_fact("fix", "yes");
  writer_->add_fact("selection", describe_selection(options_));
  workers_ = borrow_framework_threads();
  calls_ = std::make_unique<CallRecorder>(options_, process, std::move(watch), *writer_, *workers_);
}

template <typename Work>
void Recorder::guarded(const Work& work) {
  if (!calls_) return;
  try {
    work();
  } catch (const std::system_error& error) {
    give_up(error.what());
  } catch (const std::exception& error) {
    add_gap(kCallsNotRecorded, error.what());
  }
}

// A step is written when its first call comes, so the last step() of a loop leaves no empty one.
template <typename Work>
void Recorder::in_step(const Work& work) {
  if (!is_active()) return;
  guarded([&] {
    has_recorded_ = true;
    if (!std::exchange(step_begun_, true)) calls_->begin_step(step_);
    work();
  });
}

void Recorder::give_up(const std::string& cause) {
  warn_(fmt::format("cannot write {}. The recording ends here, in step {}; the run goes on.", cause,
                    step_));
  calls_.reset();
  try {
    if (writer_) writer_->close(gaps_, cause);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): it reads as cut off.
  }
  writer_.reset();
}

Ticket Recorder::begin(const CallStart& start, std::span<Argument> inputs) {
  Ticket ticket;
  in_step([&] { ticket = calls_->begin(start, inputs); });
  return ticket;
}

void Recorder::end(const Ticket& ticket, std::span<Argument> outputs,
                   std::span<const Argument> inputs, bool failed) {
  if (ticket.step == step_) guarded([&] { calls_->end(ticket, outputs, inputs, failed); });
}

Ticket Recorder::snapshot(const CallStart& start, std::span<Argument> values) {
  Ticket ticket;
  in_step([&] { ticket = calls_->snapshot(start, values); });
  return ticket;
}

void Recorder::enter_node(uint64_t key, int64_t sequence, const CallStart& start) {
  in_step([&] { calls_->enter_node(key, sequence, start); });
}

void Recorder::enter_node(uint64_t key, const Ticket& forward, const CallStart& start) {
  in_step([&] { calls_->enter_node(key, forward.step == step_ ? forward : Ticket{}, start); });
}

Summary Recorder::summarize(const TensorView& tensor, const std::optional<Shard>& shard) {
  Summary summary;
  guarded([&] {
    summary = numprobe::summarize(tensor, *workers_, shard ? &*shard : nullptr,
                                  options_.tokens ? activation_cut(tensor) : RowCut{});
    if (options_.checksum != Checksum::kNone)
      summary.checksum = checksum_of(tensor, options_.checksum);
  });
  return summary;
}

void Recorder::reread(const CallStart& start, std::span<Argument> tensors) {
  in_step([&] { calls_->reread(start, tensors); });
}

void Recorder::settle(const Operand& operand) {
  if (step_begun_) guarded([&] { calls_->settle(operand); });
}

void Recorder::expose(uint64_t storage) {
  guarded([&] { calls_->expose(storage); });
}

void Recorder::forget(uint64_t storage) {
  guarded([&] { calls_->forget(storage); });
}

StackId Recorder::add_frame(const Frame& frame) {
  StackId stack = 0;
  guarded([&] { stack = writer_->add_frame(frame); });
  return stack;
}

void Recorder::add_fact(std::string_view key, std::string_view value) {
  guarded([&] { writer_->add_fact(key, value); });
}

void Recorder::add_gap(std::string_view what, std::string_view example) {
  const auto known = std::ranges::find(gaps_, what, &Gap::what);
  if (known != gaps_.end()) {
    ++known->count;
    return;
  }
  // Of a traceback, the last line tells most.
  example.remove_suffix(example.size() - (example.find_last_not_of('\n') + 1));
  example.remove_prefix(example.rfind('\n') + 1);
  const Gap& gap = gaps_.emplace_back(Gap{std::string(what), 1, std::string(example)});
  guarded([&] { writer_->add_gap(gap); });
}

void Recorder::collect() {
  do {
    guarded([&] { calls_->collect(); });
  } while (calls_ && calls_->has_backlog());
}

void Recorder::end_step() {
  if (!std::exchange(step_begun_, false)) return;
  collect();
  for (int64_t left = writer_ ? writer_->take_dropped() : 0; left > 0; --left)
    add_gap("tensors not kept", "they would not fit keep_bytes");
  for (int64_t left = calls_ ? calls_->take_late_changes() : 0; left > 0; --left)
    add_gap(kCallsNotRecorded, "a kernel changed a result unseen; save it, or record with reread");
  guarded([&] {
    for (const Gap& gap : gaps_) writer_->add_gap(gap);
    writer_->end_step();
  });
}

void Recorder::go_to_step(int64_t number) {
  end_step();
  step_chosen_ = options_.steps.contains(step_ = number);
}

void Recorder::pause(bool is_paused) {
  if (is_paused && !is_paused_) collect();
  // Memory may have been written in the meantime.
  if (is_paused_ && !is_paused && calls_) calls_->forget_values();
  is_paused_ = is_paused;
}

void Recorder::close(bool interrupted) {
  dumps_kernels_ = false;
  interrupted ? collect() : end_step();
  if (interrupted) add_fact("ended by", "exception");
  guarded([&] { writer_->close(gaps_); });
  if (!calls_) return;
  if (has_recorded_) {
    for (const std::string& pattern : calls_->unused_patterns()) {
      if (!options_.quiet)
        warn_(fmt::format("'{}' matched no module, operator or parameter.", pattern));
    }
  } else {
    warn_(fmt::format("{} holds no calls: the run ended in step {}, and no chosen step did work.",
                      run_.string(), step_));
  }
  for (const Gap& gap : gaps_) {
    warn_(fmt::format("{}: {} (first: {}).", gap.what, gap.count, gap.example));
  }
  calls_.reset();
  writer_.reset();
}

void Recorder::abandon() {
  calls_.reset();
  writer_.reset();
  std::ignore = workers_.release();  // Its threads did not come along, so it cannot join them.
}

}  // namespace numprobe
