#include "nan/propagation.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace numprobe {

using enum NanPropagation::State;

NanPropagation::NanPropagation(Graph own)
    : step(std::move(own)), flow(step), states_(step.values.size(), kClean) {
  for (ValueId id = 1; id < step.values.size(); ++id) {
    states_[id] = state_of(id);
    if (first_non_finite_ == 0 && is_non_finite(id) && !is_uninitialized(id))
      first_non_finite_ = id;
  }
}

NanPropagation::State NanPropagation::state_of(ValueId id) const {
  if (is_scratch(step, id)) return kClean;
  const Summary* summary = step.statistics_of(id);
  if (summary == nullptr) {
    if (flow.collective_of(id) != 0) return NanPropagation::State::kUnknown;
    State inherited = kClean;
    for (const ValueId source : flow.sources(id)) inherited = std::max(inherited, states_[source]);
    return is_inexact(step.values[id].dtype) ? inherited : kClean;
  }
  if (summary->nans > 0) return kNan;
  if (summary->non_finite() == 0) return kClean;
  return is_on_purpose(id, *summary) ? kMask : kInf;
}

bool NanPropagation::is_on_purpose(ValueId id, const Summary& summary) const {
  const Call& producer = step.calls[step.values[id].producer];
  const bool only_negative = summary.positive_infs == 0;
  bool from_mask = false;
  bool from_positive_mask = false;
  bool has_varied_source = false;
  for (const ValueId source : flow.sources(id)) {
    if (states_[source] > kMask) return false;
    const Summary* input = step.statistics_of(source);
    has_varied_source = has_varied_source || (input != nullptr && input->min != input->max);
    // The lowest float32 becomes -Inf in a narrower type.
    const bool is_cast_mask =
        input != nullptr && input->masks > 0 && step.op(producer).has(kTransfer);
    from_mask = from_mask || states_[source] == kMask || is_cast_mask;
    from_positive_mask = from_positive_mask ||
                         (states_[source] == kMask && input != nullptr && input->positive_infs > 0);
  }
  const bool is_argument = std::ranges::any_of(producer.inputs, [](const Slot& slot) {
    const auto* number = slot.as<double>();
    return number != nullptr && std::isinf(*number);
  });
  // A constant times Inf is a way to write Inf. Data times Inf is a scale that has overflowed.
  const bool scales_data = step.op(producer).kind == OperatorKind::kProduct && has_varied_source;
  if ((is_argument && !scales_data) || from_positive_mask || (from_mask && only_negative))
    return true;
  // What no operator made is a mask if it looks like one: -Inf among zeros, or one constant.
  const bool is_flat = summary.zeros == summary.ordinary();
  return !producer.is_operation() || step.values[id].producer == 0
             ? is_flat && (only_negative || summary.count == 1)
             : false;
}

bool NanPropagation::is_uninitialized(ValueId value) const {
  for (int depth = 0; depth < 8 && value != 0; ++depth) {
    const Value& own = step.values[value];
    if (own.origin == Origin::kUninitialized) return true;
    if (own.producer != 0 && !step.calls[own.producer].has(kView)) return false;
    const auto sources = flow.sources(value);
    value = sources.empty() ? 0 : *std::ranges::min_element(sources);
  }
  return false;
}

ValueId NanPropagation::upstream_of(ValueId value) const {
  // A NaN is surely the cause of a NaN; an Inf only may be. Among equals, the oldest.
  ValueId upstream = 0;
  for (const ValueId source : flow.sources(value)) {
    const bool can_cause = states_[source] >= NanPropagation::State::kUnknown &&
                           (states_[source] != kNan || states_[value] != kInf);
    if (can_cause && (states_[source] > states_[upstream] ||
                      (states_[source] == states_[upstream] && source < upstream))) {
      upstream = source;
    }
  }
  const Value& own = step.values[value];
  const bool has_hidden_inputs = own.origin == Origin::kUnseen ||
                                 (own.producer != 0 && !step.calls[own.producer].is_operation());
  if (upstream == 0 && has_hidden_inputs && first_non_finite_ < value && !is_uninitialized(value))
    return first_non_finite_;
  return upstream;
}

std::optional<NanPropagation::Harm> NanPropagation::harm_at(CallId id, bool skips_update) const {
  const Call& call = step.calls[id];
  const auto first_of = [&](const std::vector<Slot>& slots,
                            const std::string& what) -> std::optional<Harm> {
    const auto found =
        std::ranges::find_if(slots, [&](const Slot& slot) { return is_non_finite(slot.value); });
    if (found == slots.end()) return std::nullopt;
    return Harm{found->value, id, what};
  };
  const bool is_discarded = skips_update && call.phase != Phase::kForward;
  switch (call.kind) {
    case CallKind::kBackward:
      return call.parent == 0 && !skips_update ? first_of(call.inputs, "the loss") : std::nullopt;
    case CallKind::kGradient:
      return is_discarded ? std::nullopt
                          : first_of(call.outputs, "the gradient of " + qualified_name(call));
    case CallKind::kUpdate:
      return first_of(call.outputs, "the update of " + qualified_name(call));
    case CallKind::kParameter:
      return first_of(call.outputs, "the parameter " + qualified_name(call));
    case CallKind::kSaved:
      return is_discarded ? std::nullopt
                          : first_of(call.outputs, fmt::format("the saved value '{}'", call.name));
    case CallKind::kModule:
      return call.parent == 0 && call.phase == Phase::kForward
                 ? first_of(call.outputs, fmt::format("the output of {}", call.name))
                 : std::nullopt;
    case CallKind::kRegion:
      if (call.parent != 0 || !step.op(id).is_compiled_function()) break;
      return first_of(call.outputs, fmt::format("the result of {}", call.name));
    default:
      break;
  }
  // A dump of kernels has no gradients or updates, only the kernels that make them.
  const bool is_kernel = step.op(id).has(kMayUpdate) &&
                         (call.parent == 0 || step.calls[call.parent].kind == CallKind::kOptimizer);
  if (!is_kernel && (!call.is_operation() || call.parent != 0 || call.phase != Phase::kForward))
    return std::nullopt;
  if (step.op(id).has(kReadsToHost)) return first_of(call.inputs, "a number that the script reads");
  // Outside the model, what nothing else uses is a result. Garbage in fresh memory is not.
  const auto result = first_of(call.outputs, "a result of the script");
  if (!result || !flow.products(result->value).empty()) return std::nullopt;
  ValueId origin = result->value;
  while (const ValueId upstream = upstream_of(origin)) origin = upstream;
  return is_uninitialized(origin) ? std::nullopt : result;
}

std::optional<NanPropagation::Harm> NanPropagation::first_harm(bool skips_update) const {
  std::optional<Harm> first;
  for (CallId id = 1; id < step.call_end(); ++id) {
    std::optional<Harm> harm = harm_at(id, skips_update);
    // Of two names for one value the later is the more telling: "the loss", not "a result".
    if (harm && (!first || harm->value <= first->value)) first = std::move(harm);
  }
  return first;
}

}  // namespace numprobe
