#pragma once

#include <vector>

#include "judge/step_diff.h"

namespace numprobe {

// What lies between some values and the last measured ones before them, in one run.
struct Region {
  std::vector<CallId> work;  // Operators that change values, in order.
  std::vector<CallId> rearrangements;
  std::vector<const Link*> inputs;  // The measured values that it starts from.
  CallId opaque = 0;      // A module or compiled region whose operators were not recorded.
  CallId state = 0;       // A parameter without a partner.
  CallId raw_writer = 0;  // A custom function whose own kernels made an unseen value.
  bool has_unseen = false;
  bool has_input = false;

  [[nodiscard]] bool is_all_seen() const { return opaque == 0 && !has_unseen; }
};

// The link `judged` does not count as a measurement, so that a region can end in it.
Region golden_region(const StepDiff& diff, std::vector<ValueId> ends, const Link* judged);
Region target_region(const StepDiff& diff, std::vector<ValueId> ends, const Link* judged);

// A copy or a cast needs no partner: its own input shows whether it is faithful.
bool is_exact_copy(const ErrorTrack& track, ValueId source, ValueId copy);

}  // namespace numprobe
