#include "graph/magnitude.h"

namespace numprobe {

Magnitude Magnitude::of(const Step& step, ValueId value) {
  Magnitude magnitude;
  const Value& tensor = step.values[value];
  magnitude.count =
      static_cast<double>(element_count(tensor.shape()) * (is_complex(tensor.dtype) ? 2 : 1));
  const Summary* summary = step.statistics_of(value);
  if (summary == nullptr || summary->count == 0) return magnitude;
  magnitude.is_known = true;
  magnitude.norm = summary->norm * std::sqrt(magnitude.count / static_cast<double>(summary->count));
  magnitude.peak = summary->peak();
  magnitude.least = std::max({summary->min, -summary->max, 0.0});
  magnitude.mean = summary->mean;
  return magnitude;
}

}  // namespace numprobe
