#pragma once

#include <vector>

#include "judge/step_diff.h"

namespace numprobe {

// Whether it has so few digits that somebody may have typed it.
bool looks_typed(double number);

// The numbers that a step has read from tensors so far. A scalar that is computed from one brings
// that tensor's error along, and no edge shows it.
class HostNumbers {
 public:
  explicit HostNumbers(Sides sides) : sides_(sides) {}

  void add(CallId reader, SlotPair tensors);

  // Whether a scalar of the target call `user` may differ so because it stems from those numbers.
  [[nodiscard]] bool explain(CallId user, double golden, double target) const;

 private:
  struct Number {
    CallId module;
    double change;  // The logarithm of the target's over the golden one.
  };

  Sides sides_;
  std::vector<Number> numbers_;
};

}  // namespace numprobe
