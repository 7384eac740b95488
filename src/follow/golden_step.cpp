#include "follow/golden_step.h"

#include <fmt/format.h>

#include <algorithm>

#include "graph/recomputation.h"
#include "trace/following.h"

namespace numprobe {
namespace {

template <typename Map>
std::span<const uint32_t> found_in(const Map& map, const typename Map::key_type& key) {
  const auto found = map.find(key);
  return found == map.end() ? std::span<const uint32_t>() : found->second;
}

}  // namespace

std::string dotted_label(const Slot& slot) {
  return slot.index == 0 ? std::string(slot.name) : fmt::format("{}.{}", slot.name, slot.index - 1);
}

GoldenStep::GoldenStep(Step loaded, std::shared_ptr<const Operators> operators)
    : graph(std::move(loaded), std::move(operators)), ends_(graph.calls.size()) {
  const std::vector<CallId> originals = originals_of(graph);
  for (CallId id = 1; id < graph.call_end(); ++id) index(id, originals);
  for (CallId id = graph.call_end(); id-- > 1;) {
    ends_[id] = std::max(ends_[id], id + 1);
    ends_[graph.calls[id].parent] = std::max(ends_[graph.calls[id].parent], ends_[id]);
  }
}

void GoldenStep::index(CallId id, std::span<const CallId> originals) {
  const Call& call = graph.calls[id];
  if (call.has(kRecomputed) || !call.finished) return;
  if (call.kind == CallKind::kModule && call.phase == Phase::kForward) {
    modules_[call.module].push_back(id);
    for (const std::string_view path : paths_around(call.module)) around_modules_.insert(path);
    for (const Slot* result : tensors_in(call.outputs)) results_.insert(result->value);
  }
  if (call.outputs.empty()) return;
  if (call.kind == CallKind::kApi && call.name == kResultGradient)
    gradients_[{originals[call.forward], dotted_label(call.outputs[0])}].push_back(
        call.outputs[0].value);
  // The gradients that an optimizer takes are among the inputs of its updates.
  if (call.kind == CallKind::kUpdate ||
      (call.kind == CallKind::kGradient && graph.enclosing(id, CallKind::kOptimizer) == 0))
    parameters_[{call.kind, qualified_name(call)}].push_back(id);
  if (!call.is_operation()) return;
  if (call.has(kRandom) || (graph.op(id).kind == OperatorKind::kSelect && call.outputs.size() == 2))
    draws_and_choices_.push_back(id);
  for (const Slot& output : call.outputs) {
    const Slot* before = find_slot(call.inputs, output.name, output.index);
    if (before != nullptr && call.phase == Phase::kForward) written_.insert(root_of(before->value));
  }
}

std::span<const CallId> GoldenStep::calls_of_module(std::string_view path) const {
  return found_in(modules_, path);
}

std::span<const CallId> GoldenStep::calls_of_parameter(CallKind kind,
                                                       const std::string& name) const {
  return found_in(parameters_, {kind, name});
}

std::span<const ValueId> GoldenStep::gradients_of(CallId module, const Slot& result) const {
  const bool is_used_inside = std::ranges::any_of(flow_.products(result.value), [&](ValueId made) {
    const CallId producer = graph.values[made].producer;
    return producer > module && producer < ends_[module];
  });
  if (is_used_inside || std::ranges::count(graph.calls[module].inputs, result.value, &Slot::value))
    return {};
  return found_in(gradients_, {module, dotted_label(result)});
}

ValueId GoldenStep::root_of(ValueId value) const {
  while (!flow_.sources(value).empty() && (graph.values[value].producer == 0 ||
                                           graph.calls[graph.values[value].producer].has(kView)))
    value = flow_.sources(value).back();
  return value;
}

bool GoldenStep::is_given(ValueId value) const {
  return graph.values[root_of(value)].origin == Origin::kExternal;
}

std::unordered_set<ValueId> GoldenStep::values_before(NamePatterns& modules) const {
  std::vector<ValueId> pending;
  for (const Call& call : graph.calls) {
    if (call.kind != CallKind::kModule || call.phase != Phase::kForward || !modules.matches(call))
      continue;
    for (const Slot* input : tensors_in(call.inputs)) pending.push_back(input->value);
  }
  std::unordered_set<ValueId> seen;
  ValueId last_unseen = 0;
  while (!pending.empty()) {
    const ValueId id = pending.back();
    pending.pop_back();
    if (!is_inexact(graph.values[id].dtype) || !seen.insert(id).second || results_.contains(id))
      continue;
    if (graph.values[id].origin == Origin::kUnseen) last_unseen = std::max(last_unseen, id);
    for (const ValueId source : flow_.sources(id)) pending.push_back(source);
  }
  // Work that was not recorded may have used any earlier value.
  for (ValueId id = 1; id < last_unseen; ++id) seen.insert(id);
  return seen;
}

}  // namespace numprobe
