#include "graph/graph.h"

#include <algorithm>
#include <optional>

#include "graph/module_boundaries.h"
#include "trace/following.h"

namespace numprobe {
namespace {

// Nothing if the call does not say.
std::optional<bool> drops_out(const Call& call) {
  for (const Slot& slot : call.inputs) {
    if (slot.name == "dropout_p") return as_number(slot.scalar) > 0;
    if (slot.name == "keep_prob") return as_number(slot.scalar) < 1;
  }
  return std::nullopt;
}

}  // namespace

Graph::Graph(Step step, std::shared_ptr<const Operators> operators)
    : Step(std::move(step)), operators_(std::move(operators)) {
  std::unordered_map<std::string_view, const Operator*> seen;  // Spares the lock.
  ops_.reserve(calls.size());
  for (Call& call : calls) {
    const std::string_view name =
        call.is_operation() || call.kind == CallKind::kRegion ? call.name : "";
    const Operator*& known = seen[name];
    if (known == nullptr) known = &operators_->named(name);
    ops_.push_back(known);
    if (known->has(kDraws)) call.flags |= kRandom;
    if (const auto drops = known->has(kDrawsForDropout) ? drops_out(call) : std::nullopt)
      call.flags = static_cast<uint16_t>(*drops ? call.flags | kRandom : call.flags & ~kRandom);
    if (call.kind == CallKind::kRegion && call.has(kCustom)) note_raw_writes(call);
    if (is_replacement(call) && !call.inputs.empty() && call.inputs[0].value != 0 &&
        !call.outputs.empty() && call.inputs[0].value < call.outputs[0].value)
      replacements_[call.outputs[0].value] = static_cast<CallId>(&call - calls.data());
  }
  for (Value& value : values) undo_needless_reread(value);
  add_module_boundaries(*this);
}

// The analyses take these values for unseen work, and pass over the call but for its place.
void Graph::note_raw_writes(Call& call) {
  call.kind = CallKind::kApi;
  for (const Slot& output : call.outputs)
    raw_writers_[output.value] = static_cast<CallId>(&call - calls.data());
}

// A recording does not wait for a device to learn whether a tensor has changed. It takes it for
// new.
void Graph::undo_needless_reread(Value& value) {
  if (value.base != 0 && values[value.base].base != 0) {
    value.relation = std::max(value.relation, values[value.base].relation);
    value.base = values[value.base].base;
  }
  if (value.origin != Origin::kUnseen || value.parents->size() != 1 || !value.summary) return;
  const Value& before = values[value.parents->front()];
  if (!before.summary || before.summary->digest != value.summary->digest ||
      before.dtype != value.dtype || *before.layout != *value.layout)
    return;
  value.origin = Origin::kResult;
  value.base = before.base != 0 ? before.base : value.parents->front();
  value.relation = std::max(Relation::kReshaped, before.relation);
  value.parents = Shared<std::vector<ValueId>>();
}

CallId Graph::raw_writer_of(ValueId value) const {
  const auto found = raw_writers_.find(value);
  return found == raw_writers_.end() ? 0 : found->second;
}

CallId Graph::replacement_of(ValueId value) const {
  const auto found = replacements_.empty() ? replacements_.end() : replacements_.find(value);
  return found == replacements_.end() ? 0 : found->second;
}

void Graph::restate_arguments() {
  for (Call& call : calls) {
    for (Slot& slot : call.inputs) slot.name = operators_->argument_of(call.name, slot.name);
  }
  for (const Dialect& dialect : operators_->dialects()) {
    if (dialect.restate_arguments != nullptr) dialect.restate_arguments(*this);
  }
}

ValueId Graph::add_part(Part part, std::shared_ptr<const Summary> summary) {
  Dims shape = values[part.whole].shape();
  shape[part.axis] = std::ssize(part.positions);
  values.push_back({.dtype = values[part.whole].dtype,
                    .origin = Origin::kAssembled,
                    .layout = Layout::row_major(shape),
                    .parents = std::vector{part.whole},
                    .shard = {},
                    .summary = std::move(summary),
                    .rows = {}});
  return parts_.emplace(values.size() - 1, std::move(part)).first->first;
}

const Part* Graph::part_of(ValueId value) const {
  const auto found = parts_.find(value);
  return found == parts_.end() ? nullptr : &found->second;
}

}  // namespace numprobe
