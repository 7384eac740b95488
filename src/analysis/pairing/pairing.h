#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "analysis/measure.h"
#include "analysis/pairing/module_names.h"

namespace numprobe {

// Which golden call does the same work as which target call. 0 means that there is none.
struct Pairing {
  explicit Pairing(Sides sides)
      : golden_of(sides.target.calls.size()), target_of(sides.golden.calls.size()) {}

  void join(CallId golden, CallId target) {
    golden_of[target] = golden;
    if (target_of[golden] == 0) target_of[golden] = target;
  }

  std::vector<CallId> golden_of;  // By target call. A recomputed call may share its partner.
  std::vector<CallId> target_of;  // By golden call.
  // Target operators whose neighbours differ between the runs. Two differences may cancel there.
  std::unordered_set<CallId> irregular;
  ModuleNames names;
  // The model's inputs have other shapes, so its forward and backward calls were left unpaired.
  // This is the target's first such call, and its golden counterpart.
  CallId resized_target = 0;
  CallId resized_golden = 0;
};

// Pairs by position in the tree, by data flow and by the values themselves, in time linear in the
// number of calls. `names` holds the user's mapping.
Pairing pair_calls(Sides sides, ModuleNames names);

}  // namespace numprobe
