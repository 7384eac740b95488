#pragma once

#include <cmath>

#include "tensor/summary.h"

namespace numprobe {

// Which non-finite numbers occur among some tensors and scalars.
struct NonFinite {
  bool nan = false;
  bool inf = false;

  void add(const Summary& summary) {
    nan = nan || summary.nans > 0;
    inf = inf || summary.positive_infs + summary.negative_infs > 0;
  }

  void add(double scalar) {
    nan = nan || std::isnan(scalar);
    inf = inf || std::isinf(scalar);
  }

  [[nodiscard]] bool any() const { return nan || inf; }

  // Whether a call with these results made them, and did not just pass on what it was given.
  [[nodiscard]] bool born_from(NonFinite inputs) const {
    return !inputs.nan && (nan || (inf && !inputs.inf));
  }
};

}  // namespace numprobe
