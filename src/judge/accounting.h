// Whether rounding accounts for each measured error of a step.
//
// An error is accounted for if it is under a plain ceiling for its precision, or if all that leads
// to it is accounted for and the last stretch was judged under a limit that means something. An
// unjudged stretch passes on no allowance: what follows it has only the ceiling.
#pragma once

#include <unordered_map>
#include <vector>

#include "judge/assessment.h"

namespace numprobe {

// What is known of the rounding on the way to a value.
struct Account {
  double level = 0;              // The relative error that rounding was last shown to have reached.
  int stretch = 0;               // Unmeasured operators since then, on the longest way.
  const Link* origin = nullptr;  // The first error on the way that is not accounted for.
  bool follows_masked_rows = false;
};

class Accounting {
 public:
  Accounting(const StepDiff& diff, const Assessment& assessment);

  // That of the link's target value, if it is held against the link's golden value.
  [[nodiscard]] Account of(const Link& link) const;
  // What leads to a target value, without its own measure.
  [[nodiscard]] Account before(ValueId value) const;
  [[nodiscard]] bool is_accounted(ValueId value) const {
    return accounts_[value].origin == nullptr;
  }

  // Relative to the golden norm, or to that of the module's other tensors if it vanishes beside
  // them.
  [[nodiscard]] double error(const Link& link) const;
  [[nodiscard]] double error_of(ValueId target, const Measure& measure) const;
  // The error that needs no limit to be rounding, after work that began at `level`.
  [[nodiscard]] double ceiling(const Link& link, double level) const;
  [[nodiscard]] static double ceiling(double roundoff, bool is_forward, double level);

  // The largest level among the weights and the forward results.
  [[nodiscard]] double level() const { return level_; }

 private:
  void find_scales();
  void find_weight_levels();
  [[nodiscard]] double scale(ValueId target, const Measure& measure) const;
  [[nodiscard]] double scale(const Link& link) const { return scale(link.target, link.measure); }
  [[nodiscard]] bool is_within_meaningful_limit(const Link& link, const Account& before) const;

  const StepDiff& diff_;
  const Assessment& assessment_;
  const Graph& step_;
  std::unordered_map<ValueId, double> least_scales_;
  std::unordered_map<ValueId, double> weight_levels_;
  std::vector<int> golden_stretches_;
  std::vector<Account> accounts_;
  std::unordered_map<ValueId, Account> before_unseen_;
  double level_ = 0;
};

}  // namespace numprobe
