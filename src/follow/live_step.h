// The tensors that a following run has at hand, as a small step that the matcher can pair.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace numprobe {

struct LiveTensor {
  std::string_view name;
  uint32_t index = 0;  // As in Slot.
  Value value;         // Its dtype, shape and summary.
  uint64_t storage = 0;
};

struct LiveModule {
  std::string path;
  std::string type;
};

struct LiveState {
  CallKind kind;
  std::string module;
  std::string name;
  LiveTensor tensor;
};

// Call 1 takes and returns the tensors, and value i + 1 is tensor i.
Step step_of_call(CallKind kind, std::span<const LiveTensor> tensors);

// Call and value i + 1 are state i. Each module is then called once, by the nearest around it.
Step step_of_model(std::span<const LiveModule> modules, std::span<const LiveState> state);

}  // namespace numprobe
