// Pairs the arguments of two calls.
#pragma once

#include <utility>
#include <vector>

#include "match/measure.h"

namespace numprobe {

struct SlotPair {
  const Slot* golden;
  const Slot* target;
};

// Whether they are operators that list their arguments and results differently.
bool have_other_conventions(Sides sides, const Call& golden, const Call& target);

// Operators' tensors pair by position, with the operands of a sum or product in either order.
// Other calls' pair by name, and what is left over by position if the shapes agree. What
// modules return pairs however it is wrapped. Scratch memory does not pair.
std::vector<SlotPair> paired_inputs(Sides sides, const Call& golden, const Call& target);
std::vector<SlotPair> paired_outputs(Sides sides, const Call& golden, const Call& target);

// Scalars of the same name with other values. Dtypes and devices do not count, nor 2 against 2.0.
std::vector<SlotPair> differing_scalars(Sides sides, const Call& golden, const Call& target);

// An exported graph's constant has nothing to pair by. It is measured where it is used.
inline bool is_constant(const Call& call) {
  return call.inputs.size() == 1 && call.inputs[0].name == kNodeArgument;
}

}  // namespace numprobe
