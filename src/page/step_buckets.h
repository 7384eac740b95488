#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <utility>

namespace numprobe {

// The range of a figure over the steps. Neighbouring steps merge as their number grows.
class StepBuckets {
 public:
  struct Range {
    double low = HUGE_VAL;
    double high = -HUGE_VAL;
    bool is_marked = false;

    void add(const Range& other) {
      *this = {std::min(low, other.low), std::max(high, other.high), is_marked || other.is_marked};
    }
  };

  void add(int64_t step, double figure, bool is_marked) {
    constexpr size_t kMostBuckets = 300;
    ranges_[step / width_ * width_].add({figure, figure, is_marked});
    while (ranges_.size() > kMostBuckets) {
      width_ *= 2;
      for (const auto& [first, range] : std::exchange(ranges_, {}))
        ranges_[first / width_ * width_].add(range);
    }
  }

  // By their first step.
  [[nodiscard]] const std::map<int64_t, Range>& ranges() const { return ranges_; }

 private:
  int64_t width_ = 1;
  std::map<int64_t, Range> ranges_;
};

}  // namespace numprobe
