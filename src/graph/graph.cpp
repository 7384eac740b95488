#include "graph/graph.h"

#include "trace/following.h"

namespace numprobe {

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
    if (is_replacement(call) && !call.inputs.empty() && call.inputs[0].value != 0 &&
        !call.outputs.empty() && call.inputs[0].value < call.outputs[0].value)
      replacements_[call.outputs[0].value] = static_cast<CallId>(&call - calls.data());
  }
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
                    .parents = {part.whole},
                    .shard = {},
                    .summary = std::move(summary)});
  return parts_.emplace(values.size() - 1, std::move(part)).first->first;
}

const Part* Graph::part_of(ValueId value) const {
  const auto found = parts_.find(value);
  return found == parts_.end() ? nullptr : &found->second;
}

}  // namespace numprobe
