#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "import/msprobe/dump_file.h"
#include "replay/case.h"
#include "trace/run.h"

namespace numprobe {

// The cases of one step of one rank. They borrow the tensors that the run kept.
class CaseReader {
 public:
  CaseReader(const Run& run, int rank, int64_t number);

  [[nodiscard]] const Step& step() const { return step_; }
  // "pytorch" or "mindspore".
  [[nodiscard]] const std::string& framework() const { return framework_; }

  // Nothing for a call that computes nothing, such as a module or a view.
  [[nodiscard]] std::optional<ReplayCase> read(CallId id) const;

 private:
  void read_call(const Call& call, ReplayCase& into) const;
  void read_entries(const Call& call, ReplayCase& into) const;
  [[nodiscard]] CaseArgument argument_of(const Slot& slot) const;

  Step step_;
  KernelPrecision kernels_;
  std::string framework_;
  bool has_kernels_;
  std::vector<MsprobeDump> dumps_;
  std::unordered_map<std::string_view, std::pair<const MsprobeDump*, const DumpEntry*>> entries_;
};

}  // namespace numprobe
