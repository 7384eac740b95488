#include "match/tied_weights.h"

#include "graph/data_flow.h"
#include "match/arguments.h"

namespace numprobe {

std::vector<UntiedWeight> tied_on_one_side(Sides sides, const Pairing& pairing) {
  const DataFlow golden_flow(sides.golden);
  const DataFlow target_flow(sides.target);
  std::vector<UntiedWeight> untied;
  for (CallId id = 1; id < sides.target.call_end(); ++id) {
    const Call& call = sides.target.calls[id];
    if (!call.is_operation() || call.phase != Phase::kForward || pairing.golden_of[id] == 0)
      continue;
    for (const SlotPair pair :
         paired_inputs(sides, sides.golden.calls[pairing.golden_of[id]], call)) {
      const CallId golden = golden_flow.state_of(pair.golden->value);
      const CallId target = target_flow.state_of(pair.target->value);
      if (sides.golden.calls[golden].kind != CallKind::kParameter ||
          sides.target.calls[target].kind != CallKind::kParameter)
        continue;
      if (pairing.golden_of[target] == 0 && pairing.target_of[golden] != 0)
        untied.push_back({true, target, pairing.target_of[golden]});
      if (pairing.target_of[golden] == 0 && pairing.golden_of[target] != 0)
        untied.push_back({false, golden, pairing.golden_of[target]});
    }
  }
  return untied;
}

}  // namespace numprobe
