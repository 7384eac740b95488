#include "step_hooks/step_marks.h"

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/number_set.h"
#include "dialects/kernel_dump/kernel_map.h"
#include "trace/trace_writer.h"

namespace numprobe {
namespace {

std::optional<int> number_in_environment(const char* name) {
  const char* text = std::getenv(name);
  const auto number = number_after("", text != nullptr ? text : "");
  return number ? std::optional(static_cast<int>(*number)) : std::nullopt;
}

// Writes a call for each run of a graph, and under it one without values for each kernel.
class StepMarks {
 public:
  StepMarks() = default;
  StepMarks(const StepMarks&) = delete;
  StepMarks& operator=(const StepMarks&) = delete;
  ~StepMarks() {
    guarded([&] {
      if (!writer_) return;
      if (graph_ == 0) writer_->end_step();
      writer_->close();
    });
  }

  void begin(uint32_t device, int32_t step, std::span<const char* const> kernels, bool by_kernel) {
    guarded([&] {
      if (!writer_) open(device);
      // A step may run several graphs, and MindSpore may count from 0 again.
      if (!step_ || step > *step_) {
        if (step_) writer_->end_step();
        writer_->begin_step(*(step_ = step));
      }
      Call graph;
      graph.kind = CallKind::kRegion;
      graph.name = "graph";
      graph.inputs = {{"device", 0, 0, int64_t{device}}, {"kernel_by_kernel", 0, 0, by_kernel}};
      graph_ = writer_->begin_call(graph);
      for (const char* scope : kernels) add_kernel(scope);
    });
  }

  void end() {
    guarded([&] {
      if (graph_ != 0) writer_->end_call(std::exchange(graph_, 0), 0, {});
    });
  }

 private:
  void open(uint32_t device) {
    const char* run = std::getenv("NUMPROBE_STEP_HOOKS_RUN");
    if (run == nullptr) throw Error("NUMPROBE_STEP_HOOKS_RUN does not name a folder");
    const int rank = number_in_environment("RANK_ID").value_or(static_cast<int>(device));
    writer_ = std::make_unique<TraceWriter>(
        run, Process{rank, number_in_environment("RANK_SIZE").value_or(1)});
    writer_->add_fact("numprobe", NUMPROBE_VERSION);
    writer_->add_fact("framework", "MindSpore");
    writer_->add_fact("level", "structure");
  }

  void add_kernel(std::string_view scope) {
    const std::string module = module_in_scope(scope);
    Call call;
    call.parent = graph_;
    call.phase = scope.starts_with("Gradients") ? Phase::kBackward : Phase::kForward;
    call.name = scope;
    call.module = module;
    writer_->end_call(writer_->begin_call(call), 0, {});
  }

  template <typename Work>
  void guarded(const Work& work) noexcept {
    try {
      const std::scoped_lock lock(mutex_);
      if (!has_failed_) work();
    } catch (const std::exception& error) {
      has_failed_ = true;
      std::fprintf(stderr, "numprobe: warning: the step hooks record no more: %s\n", error.what());
    }
  }

  std::mutex mutex_;
  std::unique_ptr<TraceWriter> writer_;
  std::optional<int64_t> step_;
  CallId graph_ = 0;
  bool has_failed_ = false;
};

// The hooks get no argument that could carry state, so the library has to hold it.
StepMarks& marks() {
  static StepMarks marks;
  return marks;
}

}  // namespace

void mark_graph_begin(uint32_t device, int32_t step, std::span<const char* const> kernels,
                      bool is_kernel_by_kernel) {
  marks().begin(device, step, kernels, is_kernel_by_kernel);
}

void mark_graph_end() { marks().end(); }

}  // namespace numprobe
