#include "match/boundary_gradients.h"

#include <algorithm>
#include <unordered_map>

#include "graph/data_flow.h"
#include "graph/recomputation.h"
#include "graph/tolerances.h"

namespace numprobe {
namespace {

using BackwardResult = std::pair<CallId, const Slot*>;

bool has_unnamed_gradients(const Call& call) {
  return call.kind == CallKind::kModule && call.phase == Phase::kBackward &&
         !call.outputs.empty() && call.outputs[0].name == kUnnamed;
}

// By each forward module: what its backward makes, and that of all modules inside it.
std::unordered_map<CallId, std::vector<BackwardResult>> backward_results(const Graph& step) {
  const std::vector<CallId> originals = originals_of(step);
  std::unordered_map<CallId, std::vector<BackwardResult>> results;
  for (CallId id = 1; id < step.call_end(); ++id) {
    const Call& call = step.calls[id];
    if (call.phase != Phase::kBackward || call.kind == CallKind::kGradient) continue;
    for (CallId module = step.enclosing(originals[forward_of(step, id)], CallKind::kModule);
         module != 0; module = step.enclosing(step.calls[module].parent, CallKind::kModule)) {
      for (const Slot* output : tensors_in(call.outputs)) results[module].emplace_back(id, output);
    }
  }
  return results;
}

}  // namespace

std::vector<BoundaryGradient> pair_boundary_gradients(Sides sides, const Pairing& pairing) {
  std::vector<BoundaryGradient> pairs;
  for (const bool in_target : {true, false}) {
    const Graph& own = in_target ? sides.target : sides.golden;
    if (std::ranges::none_of(own.calls, has_unnamed_gradients)) continue;
    const std::vector<CallId>& partners = in_target ? pairing.golden_of : pairing.target_of;
    auto others = backward_results(in_target ? sides.golden : sides.target);
    for (CallId id = 1; id < own.call_end(); ++id) {
      const Call& call = own.calls[id];
      if (!has_unnamed_gradients(call) || partners[id] != 0) continue;
      for (const Slot* slot : tensors_in(call.outputs)) {
        double nearest = kTolerances.matching.related_result;
        std::optional<BoundaryGradient> best;
        for (const auto& [other_call, other] : others[partners[call.forward]]) {
          const BoundaryGradient pair = in_target ? BoundaryGradient{{other, slot}, id}
                                                  : BoundaryGradient{{slot, other}, other_call};
          const Measure measure =
              estimate(sides, pair.slots.golden->value, pair.slots.target->value);
          if (!measure.is_known() || measure.relative() > nearest) continue;
          nearest = measure.relative();
          best = pair;
        }
        if (best) pairs.push_back(*best);
      }
    }
  }
  return pairs;
}

}  // namespace numprobe
