// Pairs a trainer's dump with an inference engine's, by the names that verl's models have.
#pragma once

#include <vector>

#include "msprobe/commands/entry_matching.h"

namespace numprobe::msprobe {

// One tensor of a call, or the parts that the other side computes as one.
using TensorPieces = std::vector<std::pair<const DumpEntry*, const DumpLeaf*>>;

struct EnginePair {
  TensorPieces trainer;
  TensorPieces engine;  // May be empty.
};

// The tensors of modules' forward calls, in the order of the trainer, which is the target.
std::vector<EnginePair> pair_with_engine(const DumpPair& dumps);

}  // namespace numprobe::msprobe
