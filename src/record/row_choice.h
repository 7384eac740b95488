// What the option `tokens` adds to a trace: which tensors get rows, and which keep their elements.
#pragma once

#include <span>

#include "record/operand.h"
#include "record/ticket.h"

namespace numprobe {

// The rows of a tensor that a module takes or returns. Its last axis holds a token's features.
RowCut activation_cut(const TensorView& tensor);

// Whether it may hold token ids, positions, a padding mask or a router's choices.
bool may_describe_tokens(const TensorView& tensor);

class RowChoice {
 public:
  // Without `repeats_weights`, only the first step's weights get rows, which show their packing.
  explicit RowChoice(bool repeats_weights) : repeats_weights_(repeats_weights) {}

  void begin_step();
  // Marks the arguments, or with `inputs` the results, of a chosen call.
  void mark(const Ticket& ticket, std::span<Argument> tensors,
            std::span<const Argument> inputs = {});

 private:
  bool repeats_weights_;
  bool wants_weights_ = true;
  bool is_first_step_ = true;
};

}  // namespace numprobe
