#include "judge/masked_rows.h"

#include "graph/tolerances.h"

namespace numprobe {

bool has_masked_rows(const Graph& step, CallId id) {
  const Call& call = step.calls[id];
  const OperatorKind kind = step.op(id).kind;
  if (kind == OperatorKind::kAttention && call.outputs.size() > 1) {
    // The logarithm of such a row's sum is written as 0, as -Inf, or as the mask.
    const Summary* sums = step.statistics_of(call.outputs[1].value);
    return sums != nullptr && (sums->zeros + sums->masks + sums->negative_infs > 0 ||
                               sums->min < -kTolerances.measuring.mask_like);
  }
  if (kind != OperatorKind::kSoftmax || call.inputs.empty() || call.outputs.empty()) return false;
  const Summary* scores = step.statistics_of(call.inputs[0].value);
  const Summary* weights = step.statistics_of(call.outputs[0].value);
  const Dims& shape = step.values[call.outputs[0].value].shape();
  if (scores == nullptr || weights == nullptr || weights->excerpt || shape.empty()) return false;
  // Masked positions have a weight, or the weights add up to fewer than the rows.
  const int64_t masked = scores->masks + scores->negative_infs;
  const double missing_rows =
      static_cast<double>(weights->count) * (1 / static_cast<double>(shape.back()) - weights->mean);
  return masked > weights->zeros || (masked > 0 && missing_rows > 0.5 && scores->negative_infs > 0);
}

}  // namespace numprobe
