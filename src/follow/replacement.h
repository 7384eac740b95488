// Whether a golden tensor can stand in for one of the run's own.
#pragma once

#include <string>

#include "match/measure.h"

namespace numprobe {

struct Replacement {
  std::string label;  // Of the run's own tensor.
  TensorView golden;  // Its elements in order, though not always in its shape.
  ValueId value = 0;
  uint64_t digest = 0;
  double factor = 1;  // The ratio of the runs' loss scales.
  // Others may rely on the own tensor's memory, so a copy of it is to be overwritten.
  bool needs_copy = false;
  // The golden tensor has masks, which a plain cast to a narrower type would make infinite.
  bool has_masks = false;
};

struct Fit {
  enum class Kind : uint8_t { kEqual, kReplaceable, kOtherForm, kNotKept };

  Kind kind;
  double error = 0;  // Relative.
};

Fit fit_of(Sides sides, ValueId golden, ValueId own);
Replacement replacement_by(const Step& golden, ValueId value, std::string label);

// The power of two by which a loss scale has made `own` larger; 1 if it shows none.
double loss_scale_between(Sides sides, ValueId golden, ValueId own);

// Whether two random draws may be of one distribution. Of masks, only the zeros count.
bool are_drawn_alike(const Summary& golden, const Summary& own, bool are_masks);

}  // namespace numprobe
