// A summary, or part of one, as a device writes it.
#pragma once

#include "tensor/summary.h"

namespace numprobe {

struct RowCounts {
  int64_t count;
  int64_t nans;
  int64_t positive_infs;
  int64_t negative_infs;
  int64_t masks;
  int64_t zeros;
  uint64_t digest;
  uint64_t pattern;
};

// Those after `scale` are in units of it, so that float32 can hold them.
struct RowFigures {
  double min;
  double max;
  double scale;
  double sum;
  double norm;
  double sketch[kSketchBuckets];
};

inline Summary summary_of(const RowCounts& counts, const RowFigures& figures) {
  Summary summary{counts.count,         counts.nans,  counts.positive_infs,
                  counts.negative_infs, counts.masks, counts.zeros};
  summary.digest = counts.digest;
  summary.pattern = counts.pattern;
  if (summary.ordinary() == 0) return summary;
  summary.min = figures.min;
  summary.max = figures.max;
  summary.mean = figures.sum / static_cast<double>(summary.ordinary()) * figures.scale;
  summary.norm = figures.norm * figures.scale;
  Sketch sketch;
  for (size_t bucket = 0; bucket < kSketchBuckets; ++bucket)
    sketch[bucket] = figures.sketch[bucket] * figures.scale;
  summary.sketch = sketch;
  return summary;
}

}  // namespace numprobe
