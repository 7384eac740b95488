#include "follow/live_step.h"

#include <unordered_map>

namespace numprobe {
namespace {

Slot add_tensor(Step& step, const LiveTensor& tensor) {
  step.values.push_back(tensor.value);
  return {tensor.name, tensor.index, static_cast<ValueId>(step.values.size() - 1), {}};
}

Call& add_call(Step& step, CallKind kind, std::string_view module, std::string_view name) {
  Call& call = step.calls.emplace_back();
  call.kind = kind;
  call.finished = true;
  call.module = module;
  call.name = name;
  return call;
}

}  // namespace

Step step_of_call(CallKind kind, std::span<const LiveTensor> tensors) {
  Step step;
  Call& call = add_call(step, kind, "", "");
  for (const LiveTensor& tensor : tensors) call.inputs.push_back(add_tensor(step, tensor));
  call.outputs = call.inputs;
  return step;
}

Step step_of_model(std::span<const LiveModule> modules, std::span<const LiveState> state) {
  Step step;
  for (const LiveState& one : state)
    add_call(step, one.kind, one.module, one.name).outputs = {add_tensor(step, one.tensor)};
  std::unordered_map<std::string_view, CallId> calls;
  for (const LiveModule& module : modules) {
    Call& call = add_call(step, CallKind::kModule, module.path, module.type);
    for (const std::string_view path : paths_around(module.path)) {
      if (call.parent == 0 && calls.contains(path)) call.parent = calls[path];
    }
    calls[module.path] = step.call_end() - 1;
  }
  return step;
}

}  // namespace numprobe
