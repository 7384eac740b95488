#include "tensor/summary.h"

#include <algorithm>
#include <cmath>

namespace numprobe {

double Summary::peak() const { return std::max(std::abs(min), std::abs(max)); }

double Summary::rms() const {
  return ordinary() > 0 ? norm / std::sqrt(static_cast<double>(ordinary())) : 0;
}

bool Summary::is_distinctive() const {
  constexpr double kRound = 1024;
  if (min != max || ordinary() < count || (excerpt && !excerpt->has_extremes)) return true;
  return count == 1 && mean * kRound != std::round(mean * kRound);
}

Summary merge(const Summary& a, const Summary& b) {
  Summary both = a.ordinary() > 0 ? a : b;
  if (a.ordinary() > 0 && b.ordinary() > 0) {
    const auto total = static_cast<double>(a.ordinary() + b.ordinary());
    both.min = std::min(a.min, b.min);
    both.max = std::max(a.max, b.max);
    both.mean = a.mean * (static_cast<double>(a.ordinary()) / total) +
                b.mean * (static_cast<double>(b.ordinary()) / total);
    both.norm = std::hypot(a.norm, b.norm);
    both.sketch = a.sketch + b.sketch;
  }
  both.count = a.count + b.count;
  both.nans = a.nans + b.nans;
  both.positive_infs = a.positive_infs + b.positive_infs;
  both.negative_infs = a.negative_infs + b.negative_infs;
  both.masks = a.masks + b.masks;
  both.zeros = a.zeros + b.zeros;
  both.digest = a.digest + b.digest;
  both.pattern = a.pattern + b.pattern;
  return both;
}

Summary scaled(const Summary& summary, double factor) {
  Summary result = summary;
  for (double* field : {&result.min, &result.max, &result.mean, &result.norm}) *field *= factor;
  Sketch sketch = summary.sketch;
  for (double& bucket : sketch) bucket *= factor;
  result.sketch = sketch;
  result.digest = 0;
  return result;
}

double plain_statistic(const Summary& summary, std::string_view name) {
  const double high = summary.positive_infs > 0 ? HUGE_VAL : 0;
  const double low = summary.negative_infs > 0 ? -HUGE_VAL : 0;
  if (summary.nans > 0) return NAN;
  if (name == "min") return summary.min + low;
  if (name == "max") return summary.max + high;
  return name == "mean" ? summary.mean + high + low : summary.norm + high - low;
}

double cosine_from(double length, double other_length, double distance) {
  if (length == 0 || other_length == 0) return length == other_length ? 1 : 0;
  const double ratio = length / other_length;
  return std::clamp((ratio + 1 / ratio - distance / length * (distance / other_length)) / 2, -1.0,
                    1.0);
}

}  // namespace numprobe
