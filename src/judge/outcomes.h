// The outcomes of a step: what it hands to its user, and the state that outlives it.
#pragma once

#include <string>
#include <vector>

#include "graph/data_flow.h"

namespace numprobe {

struct Outcome {
  enum class Kind : uint8_t {
    kOutput,        // Of a module that no other module called.
    kLoss,          // What a backward pass starts from.
    kSaved,         // Named by the user.
    kGradient,      // A parameter's last one, or one that a backward pass returns.
    kInitialState,  // A buffer or an optimizer's state, as earlier steps left it.
    kUpdate,        // A parameter or an optimizer's state after the optimizer's step.
    kFinalState,    // A parameter or buffer that something else has changed.
    kWrite,         // Any other tensor that was there before the step, after its last write.
    kLastResult,    // Computed outside the modules, and read on the host or not used again.
    kRead,          // A number that goes to the host outside the modules, as its reader takes it.
    kReplaced,      // What a run made before it was given the golden tensor in its place.
  };

  Kind kind;
  CallId call;
  const Slot* slot;  // One of that call's. It may hold a number or text.
  CallId state = 0;  // For kFinalState: the call that names the parameter or buffer.

  [[nodiscard]] ValueId value() const { return slot->value; }
};

// In the order of their calls. What a module leaves in an object, as in a KV cache, is checked as
// its operator's result. A compiled region has no operators, so in a comparison `by_operators` its
// results count wherever it is called.
std::vector<Outcome> outcomes_of(const Graph& step, const DataFlow& flow, bool by_operators);

// Such as "the gradient of fc.weight".
std::string describe(const Graph& step, const Outcome& outcome);
// The same for the tensor that call `id` replaced by a golden one.
std::string describe_replaced(const Graph& step, CallId id);

// Whether the call gives a parameter or buffer as the step found it, and not as it left it.
inline bool is_initial_state(const Call& call) {
  return call.is_state() && call.phase != Phase::kOptimizer;
}

// Whether the call lies inside an optimizer's step, which is judged by its updates.
bool is_inside_optimizer(const Step& step, CallId call);

}  // namespace numprobe
