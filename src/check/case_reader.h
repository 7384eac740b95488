#pragma once

#include <unordered_map>

#include "check/case.h"
#include "graph/reader.h"

namespace numprobe {

// The cases of one step of one rank. They borrow the tensors that the run kept.
class CaseReader {
 public:
  CaseReader(const Trace& trace, Graph step);
  CaseReader(const CaseReader&) = delete;
  CaseReader& operator=(const CaseReader&) = delete;
  virtual ~CaseReader() = default;

  [[nodiscard]] const Graph& step() const { return step_; }
  // In lower case, without its version; empty if the run does not say.
  [[nodiscard]] const std::string& framework() const { return framework_; }

  // Nothing for a call that computes nothing, such as a module or a view.
  [[nodiscard]] std::optional<ReplayCase> read(CallId id) const;

 protected:
  // Fills in the arguments, gradients and results.
  virtual void read_call(const Call& call, ReplayCase& into) const;

  Graph step_;
  std::string framework_;

 private:
  [[nodiscard]] CaseArgument argument_of(const Slot& slot) const;
  void read_region(const Call& call, ReplayCase& into) const;

  KernelPrecision kernels_;
  bool has_kernels_;
  std::unordered_map<CallId, CallId> eager_graphs_;  // The calls that name them, by their regions.
};

// Where a check gets its cases from. Another format may hold more of a call than its graph does.
struct CaseSource {
  Reader reader;
  std::unique_ptr<CaseReader> (*make)(const Trace&, Graph) = [](const Trace& trace, Graph step) {
    return std::make_unique<CaseReader>(trace, std::move(step));
  };

  [[nodiscard]] std::unique_ptr<CaseReader> read(const Run& run, int rank, int64_t step) const {
    Graph graph(run.load(rank, step), reader.operators_of({&run}));
    return make(run.traces().at(rank), std::move(graph));
  }
};

}  // namespace numprobe
