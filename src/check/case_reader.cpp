#include "check/case_reader.h"

#include <ranges>

#include "base/text.h"
#include "trace/compiled.h"

namespace numprobe {
namespace {

std::string_view skip_reason_of(const Graph& step, CallId id, const ReplayCase& replayed) {
  const Call& call = step.calls[id];
  if (call.kind == CallKind::kCollective) return "a collective needs its ranks";
  if (replayed.graph.empty() &&
      (step.op(id).has(kCompiled) ||
       (call.kind == CallKind::kRegion && call.forward == 0 && !step.op(id).has(kComposite))))
    return "compiled code";
  if (call.has(kFailed)) return "it raised an exception";
  if (step.op(id).has(kDependentInputs) && !replayed.has_kept_inputs())
    return "its inputs must fit each other, and were not kept";
  for (const auto* side : {&replayed.arguments, &replayed.gradients}) {
    for (const CaseArgument& one : *side) {
      if (!one.tensor) continue;
      if (one.tensor->dtype == DType::kOpaque)
        return "an input of a dtype that numprobe cannot read";
      if (!one.tensor->summary && !one.tensor->is_kept() && &one != replayed.arguments.data())
        return "an input was not read";
    }
  }
  return "";
}

}  // namespace

CaseReader::CaseReader(const Trace& trace, Graph step)
    : step_(std::move(step)),
      framework_(lowercase(trace.fact("framework").substr(0, trace.fact("framework").find(' ')))),
      kernels_(KernelPrecision::of(trace)),
      has_kernels_(trace.fact("level") == "kernel") {
  for (CallId id = 1; id < step_.call_end(); ++id) {
    const Call& call = step_.calls[id];
    if (call.kind == CallKind::kApi && call.name == kEagerGraphCall)
      eager_graphs_[call.forward] = id;
  }
}

std::optional<ReplayCase> CaseReader::read(CallId id) const {
  const Call& call = step_.calls.at(id);
  const bool is_work = call.is_operation() || call.kind == CallKind::kRegion;
  if (!is_work || call.has(kView) || call.has(kAllocates) || call.has(kOutline))
    return std::nullopt;
  // Checkpointing ends a recomputation with an exception.
  if (call.has(kFailed) && call.has(kRecomputed)) return std::nullopt;
  if (step_.op(call).kind == OperatorKind::kDerivative && call.outputs.empty()) return std::nullopt;
  ReplayCase replayed;
  replayed.place = place_of(step_, id);
  replayed.kernels = kernels_;
  replayed.name = call.name;
  replayed.flags = call.flags;
  replayed.op = step_.op(id);
  if (call.kind == CallKind::kRegion && call.name == kCompiledRegion) {
    read_region(call, replayed);
  } else {
    read_call(call, replayed);
  }
  if (has_kernels_) replayed.skip_reason = "a kernel dump lacks the attributes";
  if (replayed.skip_reason.empty()) replayed.skip_reason = skip_reason_of(step_, id, replayed);
  return replayed;
}

CaseArgument CaseReader::argument_of(const Slot& slot) const {
  CaseArgument argument{{}, {}, slot.scalar};
  for (const auto part : slot.name | std::views::split('.'))
    argument.path.emplace_back(part.begin(), part.end());
  if (slot.index > 0) argument.path.push_back(std::to_string(slot.index - 1));
  if (slot.value == 0) return argument;
  const Value& value = step_.values[slot.value];
  argument.tensor = {value.dtype, value.layout, {}, step_.content_of(slot.value), {}};
  if (const Summary* summary = step_.statistics_of(slot.value)) argument.tensor->summary = *summary;
  return argument;
}

// The backward of a region takes the forward's arguments. Of its own, the worker takes the last
// ones, which are the gradients; the others are what the compiler chose to save.
void CaseReader::read_region(const Call& call, ReplayCase& into) const {
  const bool is_backward = call.phase == Phase::kBackward;
  const CallId forward = is_backward ? step_.calls[call.parent].forward : into.place.call;
  const auto named = eager_graphs_.find(forward);
  if (forward == 0 || named == eager_graphs_.end()) {
    into.skip_reason = "its eager graph was not recorded";
    return;
  }
  for (const Slot& slot : step_.calls[named->second].outputs) {
    if (const auto* text = slot.as<std::string>())
      (slot.name == "file" ? into.graph : into.skip_reason) = *text;
  }
  for (const Slot& slot : step_.calls[forward].inputs) into.arguments.push_back(argument_of(slot));
  for (const Slot& slot : call.inputs) {
    if (is_backward && slot.value != 0) into.gradients.push_back(argument_of(slot));
  }
  for (const Slot& slot : call.outputs) {
    if (slot.name != kSavedForBackward) into.results.push_back(argument_of(slot));
  }
}

void CaseReader::read_call(const Call& call, ReplayCase& into) const {
  const bool is_derivative = step_.op(call).kind == OperatorKind::kDerivative;
  const Call& forward = is_derivative ? step_.calls[call.forward] : call;
  if (is_derivative) {
    into.name = forward.name;
    into.op = step_.op(forward);
    into.flags = forward.flags;
    if (!forward.is_operation() || call.forward == 0)
      into.skip_reason = "its forward call was not recorded";
    for (const Slot& slot : call.inputs) {
      if (slot.name == "grad_output" && slot.value != 0)
        into.gradients.push_back(argument_of(slot));
    }
    if (into.gradients.empty()) into.skip_reason = "no gradient reached it";
  }
  for (const Slot& slot : forward.inputs) into.arguments.push_back(argument_of(slot));
  for (const Slot& slot : call.outputs) {
    CaseArgument& result = into.results.emplace_back(argument_of(slot));
    if (result.label() == "out") result.path.emplace_back("0");
  }
}

}  // namespace numprobe
