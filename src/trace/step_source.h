#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "trace/step.h"

namespace numprobe {

// The steps of one process, read on demand from another tool's files.
class StepSource {
 public:
  StepSource() = default;
  StepSource(const StepSource&) = delete;
  StepSource& operator=(const StepSource&) = delete;
  virtual ~StepSource() = default;

  [[nodiscard]] virtual std::vector<int64_t> steps() const = 0;
  // Throws Error for files that cannot be used at all.
  virtual Step load(int64_t number) = 0;
  // Sentences on what could not be read, in the steps that were loaded so far.
  [[nodiscard]] virtual std::vector<std::string> caveats() const = 0;
};

}  // namespace numprobe
