#include "tokens/stretches.h"

#include <algorithm>
#include <cmath>

#include "graph/magnitude.h"
#include "graph/tolerances.h"

namespace numprobe {
namespace {

float gain_of_logits(double logits) {
  return static_cast<float>(std::max(1.0, logits / kTolerances.tokens.usual_logits));
}

float gain_of(const Graph& step, const Call& call, bool takes_weights) {
  using enum OperatorKind;
  const Operator& op = step.op(call);
  const auto rms = [&](size_t input) {
    return Magnitude::of(step, call.inputs[input].value).rms();
  };
  if (op.kind == kAttention && call.inputs.size() > 1) return gain_of_logits(rms(0) * rms(1));
  // Queries times keys, where attention is written out.
  if (op.kind == kContraction && !takes_weights && call.inputs.size() > 1)
    return gain_of_logits(rms(0) * rms(1));
  const bool is_unknown = op.kind == kGeneric && !op.has(kStopsGradient);
  return is_unknown || op.has(kConvolution) || op.has(kRunningTotal) ? 1 : 0;
}

}  // namespace

std::vector<float> mixing_gains(const Graph& step) {
  std::vector<bool> is_weight(step.values.size());
  const auto weighs = [&](ValueId id) {
    const Value& value = step.values[id];
    return is_weight[id] || is_weight[value.base] ||
           (!value.parents->empty() && is_weight[value.parents->back()]);
  };
  std::vector<float> gains(step.calls.size());
  for (CallId id = 1; id < step.call_end(); ++id) {
    const Call& call = step.calls[id];
    const bool computes = call.is_operation() || call.kind == CallKind::kRegion;
    if (call.outputs.empty() || call.phase != Phase::kForward || !(computes || call.is_state()))
      continue;
    size_t weights = 0;
    size_t others = 0;
    for (const Slot& input : call.inputs) {
      if (is_inexact(step.values[input.value].dtype)) ++(weighs(input.value) ? weights : others);
    }
    for (const Slot& output : call.outputs) {
      if (output.value != 0 && others == 0 && (weights > 0 || call.is_state()))
        is_weight[output.value] = true;
    }
    if (others > 0 && !call.has(kView) && !call.has(kAllocates) &&
        is_inexact(step.values[call.outputs[0].value].dtype))
      gains[id] = gain_of(step, call, weights > 0);
  }
  return gains;
}

std::vector<CallId> ends_of_calls(const Step& step) {
  std::vector<CallId> ends(step.calls.size());
  for (CallId id = step.call_end(); id-- > 1;) {
    ends[id] = std::max(ends[id], id + 1);
    ends[step.calls[id].parent] = std::max(ends[step.calls[id].parent], ends[id]);
  }
  return ends;
}

}  // namespace numprobe
