#include "match/folding.h"

#include <algorithm>

#include "graph/data_flow.h"
#include "graph/synonyms.h"
#include "graph/tolerances.h"
#include "match/arguments.h"

namespace numprobe {
namespace {

void unpair(Pairing& pairing, CallId golden) {
  pairing.golden_of[std::exchange(pairing.target_of[golden], 0)] = 0;
}

// Returns whether there were any. If the weights are the same, the batch norm is simply missing.
bool unpair_other_weights(Sides sides, Pairing& pairing, std::string_view golden_module) {
  bool has_any = false;
  for (CallId id = 1; id < sides.golden.call_end(); ++id) {
    const Call& call = sides.golden.calls[id];
    const Call& partner = sides.target.calls[pairing.target_of[id]];
    if (call.kind != CallKind::kParameter || call.module != golden_module || call.outputs.empty() ||
        partner.outputs.empty())
      continue;
    const Measure measure = estimate(sides, call.outputs[0].value, partner.outputs[0].value);
    const DType dtype = coarser(sides.golden.values[call.outputs[0].value].dtype,
                                sides.target.values[partner.outputs[0].value].dtype);
    if (measure.relative() <= kTolerances.rounding.stored_margin * info(dtype).roundoff) continue;
    unpair(pairing, id);
    has_any = true;
  }
  return has_any;
}

// Whether the other run has the batch norm's statistics too, and only does not show its operator.
bool runs_unseen(const Graph& step, const Graph& other, const std::vector<CallId>& partners,
                 const Call& norm) {
  bool has_statistics = false;
  for (CallId id = 1; id < step.call_end() && !has_statistics; ++id) {
    const Call& call = step.calls[id];
    has_statistics =
        call.kind == CallKind::kBuffer && call.module == norm.module && partners[id] != 0;
  }
  if (!has_statistics) return false;
  if (partners[norm.parent] == 0)
    return std::ranges::count(other.calls, CallKind::kRegion, &Call::kind) > 0;
  return std::ranges::none_of(other.calls, [&](const Call& call) {
    return call.parent == partners[norm.parent] && call.is_operation();
  });
}

}  // namespace

bool is_batch_norm(const Graph& step, const Call& call) {
  return step.op(call).kind == OperatorKind::kNormalization && call.phase == Phase::kForward &&
         std::ranges::any_of(call.inputs, [](const Slot& input) {
           return input.value != 0 && common_argument(input.name) == "running_mean";
         });
}

void unpair_folded(Sides sides, Pairing& pairing) {
  for (const bool in_golden : {true, false}) {
    const Graph& step = in_golden ? sides.golden : sides.target;
    const std::vector<CallId>& partners = in_golden ? pairing.target_of : pairing.golden_of;
    const auto in_golden_terms = [&](CallId id) { return in_golden ? id : partners[id]; };
    for (CallId id = 1; id < step.call_end(); ++id) {
      if (partners[id] != 0 || !is_batch_norm(step, step.calls[id]) ||
          runs_unseen(step, in_golden ? sides.target : sides.golden, partners, step.calls[id]))
        continue;
      const Value& input = step.values[step.calls[id].inputs[0].value];
      const CallId product = (input.base != 0 ? step.values[input.base] : input).producer;
      const std::string_view module = step.calls[product].module;
      if (step.op(product).kind != OperatorKind::kContraction ||
          !unpair_other_weights(sides, pairing,
                                in_golden ? std::string(module) : pairing.names.to_golden(module)))
        continue;
      const CallId layer = step.calls[product].parent;
      const CallId norm = step.calls[id].parent;
      for (const CallId call : {product, layer != step.calls[norm].parent ? layer : 0,
                                norm != step.calls[layer].parent ? norm : 0}) {
        if (partners[call] != 0 && (call == product || layer != norm))
          unpair(pairing, in_golden_terms(call));
      }
    }
  }
}

}  // namespace numprobe
