#include "graph/data_flow.h"

#include <algorithm>

namespace numprobe {

std::vector<const Slot*> tensors_in(const std::vector<Slot>& slots) {
  std::vector<const Slot*> tensors;
  for (const Slot& slot : slots) {
    const bool is_workspace = slot.name == "workspace" || slot.name.starts_with("reserve");
    if (slot.value != 0 && !is_workspace) tensors.push_back(&slot);
  }
  return tensors;
}

bool scatters_into_new_memory(const Graph& step, const Call& call) {
  if (step.op(call).kind != OperatorKind::kScatter || call.inputs.empty()) return false;
  const Value& into = step.values[call.inputs[0].value];
  return into.origin == Origin::kUnseen && !into.parents->empty() &&
         step.values[into.parents->back()].origin == Origin::kUninitialized &&
         std::any_of(call.inputs.begin() + 1, call.inputs.end(), [&](const Slot& source) {
           return source.value != 0 && step.values[source.value].shape() == into.shape();
         });
}

std::vector<const Slot*> inputs_for(const Graph& step, const Call& call, const Slot& output) {
  std::vector<const Slot*> inputs = tensors_in(call.inputs);
  if (scatters_into_new_memory(step, call)) inputs.erase(inputs.begin());
  if (step.op(call).has(kTakesShapeOfSelf))
    std::erase_if(inputs, [](const Slot* input) { return input->name == "self"; });
  if (output.index != 0 && step.op(call).has(kListwise)) {
    std::erase_if(inputs,
                  [&](auto* input) { return input->index != 0 && input->index != output.index; });
  }
  return inputs;
}

const Slot& result_slot(const Step& step, ValueId value) {
  return *std::ranges::find(step.calls[step.values[value].producer].outputs, value, &Slot::value);
}

bool is_scratch(const Graph& step, ValueId value) {
  if (step.values[value].base != 0) value = step.values[value].base;
  const CallId producer = step.values[value].producer;
  if (step.op(producer).scratch == 0) return false;
  // Absent outputs have no slot, so the position is the slot's own if it is one of a list.
  const Slot& slot = result_slot(step, value);
  return step.op(producer).is_scratch(
      slot.index > 0 ? slot.index - 1
                     : static_cast<size_t>(&slot - step.calls[producer].outputs.data()));
}

CallId forward_of(const Step& step, CallId call) {
  if (step.calls[call].phase != Phase::kBackward) return call;
  while (call != 0 && step.calls[call].forward == 0 && step.calls[call].kind != CallKind::kNode) {
    call = step.calls[call].parent;
  }
  return step.calls[call].forward;
}

std::unordered_map<CallId, CollectiveKey> collective_keys(const Graph& step) {
  std::unordered_map<CallId, CollectiveKey> keys;
  std::map<Dims, int64_t> counts;
  for (CallId id = 1; id < step.call_end(); ++id) {
    const Call& call = step.calls[id];
    if (call.kind != CallKind::kCollective) continue;
    const Slot* slot = find_slot(call.inputs, "group");
    const Dims* ranks = slot != nullptr ? slot->as<Dims>() : nullptr;
    const Dims group = ranks != nullptr ? *ranks : Dims{};
    keys.emplace(id, CollectiveKey{group, step.op(call).has(kPointToPoint) ? -1 : counts[group]++});
  }
  return keys;
}

DataFlow::Edges::Edges(const Lists& lists) : starts_(lists.size() + 1) {
  for (size_t id = 0; id < lists.size(); ++id)
    starts_[id + 1] = starts_[id] + static_cast<uint32_t>(lists[id].size());
  ends_.reserve(starts_.back());
  for (const auto& list : lists) ends_.insert(ends_.end(), list.begin(), list.end());
}

DataFlow::DataFlow(const Graph& step)
    : step_(step), first_use_(step.values.size()), state_(step.values.size()) {
  Lists sources(step.values.size());
  Lists products(step.values.size());
  for (CallId id = 1; id < step.call_end(); ++id) {
    const Call& call = step.calls[id];
    for (const Slot& output : call.outputs) {
      if (output.value == 0) continue;
      if (call.is_state() && state_[output.value] == 0)
        state_[output.value] = state_[step.own_value(output.value)] = id;
      if (step.values[output.value].producer != id || !sources[output.value].empty()) continue;
      for (const Slot* input : inputs_for(step, call, output))
        sources[output.value].push_back(input->value);
    }
    if (call.has(kView) || call.kind == CallKind::kBackward || call.kind == CallKind::kApi)
      continue;
    for (const Slot& input : call.inputs) {
      for (const ValueId value : {input.value, step.values[input.value].base}) {
        // An operator says more than the module around it.
        CallId& use = first_use_[value];
        if (use == 0 || (step.calls[use].kind == CallKind::kModule && call.parent == use)) use = id;
      }
    }
  }
  link_backend_buffers(sources);
  for (ValueId id = 1; id < step.values.size(); ++id) {
    const Value& value = step.values[id];
    if (value.producer == 0 && sources[id].empty()) {
      sources[id] = value.base != 0
                        ? SmallVector<ValueId, 2>{value.base}
                        : SmallVector<ValueId, 2>(value.parents->begin(), value.parents->end());
    }
    for (const ValueId source : sources[id]) products[source].push_back(id);
  }
  sources_ = Edges(sources);
  products_ = Edges(products);
}

void DataFlow::link_backend_buffers(Lists& sources) {
  for (CallId id = 1; id + 1 < step_.call_end(); ++id) {
    const Call& collective = step_.calls[id];
    const Call& next = step_.calls[id + 1];
    if (collective.kind != CallKind::kCollective || collective.outputs.empty() ||
        !next.has(kView) || next.inputs.empty())
      continue;
    const ValueId buffer = next.inputs[0].value;
    if (buffer <= collective.outputs.back().value ||
        step_.values[buffer].origin != Origin::kExternal)
      continue;
    backend_buffers_.emplace(buffer, id);
    for (const Slot* input : tensors_in(collective.inputs)) {
      if (input->value < buffer) sources[buffer].push_back(input->value);
    }
  }
}

CallId DataFlow::collective_of(ValueId value) const {
  const CallId producer = step_.values[value].producer;
  if (step_.calls[producer].kind == CallKind::kCollective) return producer;
  const auto found = backend_buffers_.find(value);
  return found == backend_buffers_.end() ? 0 : found->second;
}

CallId DataFlow::first_use(ValueId value) const { return value == 0 ? 0 : first_use_[value]; }

CallId DataFlow::state_of(ValueId value) const {
  return state_[value] != 0 ? state_[value] : state_[step_.values[value].base];
}

}  // namespace numprobe
