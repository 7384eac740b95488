#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string_view>
#include <utility>

#include "record/options.h"
#include "tensor/non_finite.h"
#include "trace/trace.h"

namespace numprobe {

// Picks the first few calls that make a NaN or Inf, or whose bits differ from an earlier run's, so
// that only they keep whole tensors.
class KeepTriggers {
 public:
  // Throws Error if the earlier run cannot be read.
  KeepTriggers(const RecordOptions& options, int rank);

  void begin_step(int64_t number);
  [[nodiscard]] bool is_watching() const { return nonfinite_left_ + differing_left_ > 0; }

  // Whether no call of this name in the earlier run's step gave this result. Looking results up by
  // content keeps one extra operator from shifting the rest.
  [[nodiscard]] bool is_new(std::string_view name, const Summary& result) const;

  // Counts the call against its allowance if it offends.
  bool take(NonFinite inputs, NonFinite results, bool differs);

 private:
  int64_t nonfinite_left_;
  int64_t differing_left_;
  std::optional<Trace> baseline_;
  std::set<std::pair<std::string_view, uint64_t>> baseline_results_;
};

}  // namespace numprobe
