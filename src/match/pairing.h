#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "match/measure.h"
#include "match/module_names.h"

namespace numprobe {

// Which golden call does the same work as which target call. 0 means that there is none.
struct Pairing {
  explicit Pairing(Sides sides)
      : golden_of(sides.target.calls.size()), target_of(sides.golden.calls.size()) {}

  // A call may be joined to several.
  void join(CallId golden, CallId target) {
    golden_of[target] == 0 ? void(golden_of[target] = golden)
                           : void(further.emplace(target, golden));
    if (target_of[golden] == 0) target_of[golden] = target;
  }

  [[nodiscard]] SmallVector<CallId, 1> partners_of(CallId target) const {
    SmallVector<CallId, 1> partners(golden_of[target] != 0 ? 1 : 0, golden_of[target]);
    for (auto [one, end] = further.equal_range(target); one != end; ++one)
      partners.push_back(one->second);
    return partners;
  }

  // The first partner of each call.
  std::vector<CallId> golden_of;          // By target call.
  std::vector<CallId> target_of;          // By golden call.
  std::multimap<CallId, CallId> further;  // Golden partners, by target call.
  // Target operators whose neighbours differ between the runs. Two differences may cancel there.
  std::unordered_set<CallId> irregular;
  ModuleNames names;
  // The model's inputs have other shapes, so its forward and backward calls were left unpaired.
  // This is the target's first such call, and its golden counterpart.
  CallId resized_target = 0;
  CallId resized_golden = 0;
};

// What is known of the batches that the two runs give their models.
enum class Batches : uint8_t {
  kUnknown,    // Calls pair if their inputs are of one size.
  kRegrouped,  // They hold the tokens in other places, so no call of a model pairs.
  kAny,        // Only modules and weights pair, and those regardless, to learn their names.
};

// Pairs by position in the tree, by data flow and by the values themselves, in time linear in the
// number of calls. `names` holds the user's mapping.
Pairing pair_calls(Sides sides, ModuleNames names, Batches batches = Batches::kUnknown);

}  // namespace numprobe
