#include "tensor/sketch.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

namespace numprobe {

double length(const Sketch& sketch) {
  double peak = 0;
  for (const double bucket : sketch) peak = std::max(peak, std::abs(bucket));
  if (peak == 0 || std::isinf(peak)) return peak;
  double squares = 0;
  for (const double bucket : sketch) squares += (bucket / peak) * (bucket / peak);
  return peak * std::sqrt(squares);
}

Sketch operator+(const Sketch& a, const Sketch& b) {
  Sketch sum;
  std::ranges::transform(a, b, sum.begin(), std::plus{});
  return sum;
}

Sketch operator-(const Sketch& a, const Sketch& b) {
  Sketch difference;
  std::ranges::transform(a, b, difference.begin(), std::minus{});
  return difference;
}

HeldSketch& HeldSketch::operator=(const HeldSketch& other) {
  if (&other == this) return *this;
  own_ = other.own_ || other.floats_ != nullptr ? std::make_unique<Sketch>(other) : nullptr;
  floats_ = nullptr;
  return *this;
}

HeldSketch::operator Sketch() const {
  if (own_) return *own_;
  std::array<float, kSketchBuckets> floats{};
  if (floats_ != nullptr) std::memcpy(floats.data(), floats_, sizeof floats);
  Sketch sketch;
  std::ranges::copy(floats, sketch.begin());
  return sketch;
}

}  // namespace numprobe
