#include "graph/loss_scale.h"

#include <algorithm>

#include "graph/data_flow.h"

namespace numprobe {
namespace {

bool unscales(const Graph& step, const Call& call) {
  return step.op(call).has(kUnscalesGradients) || find_slot(call.inputs, "inv_scale") != nullptr ||
         find_slot(call.inputs, "grad_scale") != nullptr;
}

}  // namespace

double loss_scale_of(const Graph& step) {
  for (const Call& call : step.calls) {
    if (step.op(call).has(kScalesLoss) && !call.inputs.empty())
      return step.item(call.inputs[0].value).value_or(1);
    if (const Slot* scale = find_slot(call.inputs, "grad_scale"))
      return step.item(scale->value).value_or(1);
    const Slot* inverse = find_slot(call.inputs, "inv_scale");
    const double factor = inverse != nullptr ? step.item(inverse->value).value_or(1) : 1;
    if (factor > 0 && factor != 1) return 1 / factor;
  }
  return 1;
}

void undo_loss_scale(Graph& step) {
  const double scale = loss_scale_of(step);
  if (scale == 1 || scale <= 0) return;
  const DataFlow flow(step);
  std::vector<bool> is_scaled(step.values.size());
  for (ValueId id = 1; id < step.values.size(); ++id) {
    const Value& value = step.values[id];
    const Call& producer = step.calls[value.producer];
    if (!is_inexact(value.dtype) || unscales(step, producer) || producer.phase == Phase::kOptimizer)
      continue;
    is_scaled[id] =
        is_scaled[step.own_value(id)] || std::ranges::any_of(flow.sources(id), [&](ValueId source) {
          return is_scaled[source] ||
                 ((step.op(producer).name == "mul" || step.op(producer).has(kScalesLoss)) &&
                  step.item(source) == scale);
        });
  }
  for (ValueId id = 1; id < step.values.size(); ++id) {
    Value& value = step.values[id];
    if (!is_scaled[id] || !value.summary) continue;
    Summary summary = scaled(*value.summary, 1 / scale);
    summary.digest = ~value.summary->digest;
    value.summary = std::make_shared<Summary>(summary);
    value.content = nullptr;
  }
}

bool scaler_skipped(const Step& step) {
  return std::ranges::any_of(step.calls, [&](const Call& call) {
    const Slot* found = find_slot(call.outputs, "found_inf");
    return found != nullptr && step.item(found->value) > 0;
  });
}

}  // namespace numprobe
