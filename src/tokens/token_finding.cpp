#include "tokens/token_finding.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "tokens/row_judge.h"
#include "tokens/stretches.h"

namespace numprobe {
namespace {

// Of a module's own operators before `end`: the last that mixes tokens, or else the last of all.
// The module itself if it has none.
CallId operator_in(const Graph& step, const std::vector<CallId>& ends, CallId module, CallId end) {
  const std::vector<float> gains = mixing_gains(step);
  CallId last = module;
  CallId mixing = 0;
  bool follows_child = false;
  for (CallId id = module + 1; id < end; id = ends[id]) {
    const Call& call = step.calls[id];
    follows_child = follows_child || call.kind == CallKind::kModule;
    if (!call.is_operation() || call.has(kView) || call.has(kAllocates) ||
        step.op(id).has(kTransfer))
      continue;
    if (std::exchange(follows_child, false)) mixing = 0;
    last = id;
    if (gains[id] > 0) mixing = id;
  }
  return mixing != 0 ? mixing : last;
}

CallId loss_after(const Graph& step, CallId model) {
  for (CallId id = model; id < step.call_end(); ++id) {
    const Call& call = step.calls[id];
    const Slot* loss =
        call.kind == CallKind::kBackward ? find_slot(call.inputs, "tensors", 1) : nullptr;
    if (loss != nullptr && step.values[loss->value].producer != 0)
      return step.values[loss->value].producer;
  }
  return model;
}

std::string name_of(const Call& module) {
  return std::string(module.module.empty() ? module.name : module.module);
}

std::string what_is_off(const TokenFault& fault, const Call& module) {
  using enum Boundary::Kind;
  const Boundary::Kind kind = fault.boundary->kind;
  return fmt::format(
      "The {}{} of {}", kind == kInputGradient || kind == kOutputGradient ? "gradient of the " : "",
      kind == kInput || kind == kInputGradient ? "input" : "output", name_of(module));
}

// What a model is given before a sequence is part of it, unless a mask says otherwise.
std::string what_precedes(const Tokens& tokens, TokenId first, std::string_view side) {
  if (tokens.all[static_cast<size_t>(first)].j == 0) return "";
  const Token& before = tokens.all[static_cast<size_t>(first) - 1];
  return before.is_masked ? ""
                          : fmt::format(" In the {} it follows id {}, which no padding mask hides.",
                                        side, before.id);
}

std::string reason_of(const TokenFault& fault, const Columns& columns, const Call& module) {
  using enum TokenFault::Kind;
  const TokenPair& pair = columns.pairs[fault.pair];
  const std::string share =
      fmt::format("{} of {}", grouped(fault.bad_tokens), counted(fault.tokens, "token"));
  const std::string positions =
      fmt::format("position {} in the target and {} in the golden run",
                  columns.boundaries.target.all[static_cast<size_t>(pair.target)].stated_position,
                  columns.boundaries.golden.all[static_cast<size_t>(pair.golden)].stated_position);
  if (fault.kind == kWeighting) {
    return fmt::format(
        "The loss weighs the sequences differently: the forward pass agrees, and the gradients of "
        "{} "
        "are scaled otherwise than the rest. A mean of the means of batches does that.",
        share);
  }
  std::string reason;
  if (fault.kind == kPositions) {
    reason = fmt::format("The position ids differ: this token has {}. That puts {} off.", positions,
                         share);
  } else if (fault.kind == kChoices) {
    reason = fmt::format(
        "Other experts or indices are chosen for {}, which is more than ties explain.", share);
  } else {
    reason = fmt::format("{} is off for {}, though what leads to it agrees.",
                         what_is_off(fault, module), share);
    if (shift_of(columns.boundaries, pair) != 0)
      reason += fmt::format(" This token has {}.", positions);
    const std::string in_target = what_precedes(columns.boundaries.target, pair.target, "target");
    const std::string in_golden =
        what_precedes(columns.boundaries.golden, pair.golden, "golden run");
    if (pair.previous < 0 && in_target.empty() != in_golden.empty())
      reason += in_target + in_golden;
  }
  if (std::ranges::none_of(columns.pairs, &TokenPair::is_decoded)) return reason;
  return reason + (fault.affects_prefill ? " Prefill is affected, and not only decoding."
                                         : " Only decoding is affected: prefill agrees.");
}

}  // namespace

TokenFinding explain(const TokenFault& fault, const Columns& columns, const Run& target,
                     const std::shared_ptr<const Operators>& operators) {
  using enum Boundary::Kind;
  const TokenPair& pair = columns.pairs[fault.pair];
  const Tokens& tokens = columns.boundaries.target;
  const Tensor* own = tensor_of(*fault.boundary, tokens.all[static_cast<size_t>(pair.target)].pass);
  const Tensor& tensor = own != nullptr ? *own : fault.boundary->tensors[0];
  const Graph step(target.traces().at(tensor.rank).load(tokens.run.passes[tensor.pass].step),
                   operators);
  const std::vector<CallId> ends = ends_of_calls(step);
  const Boundary::Kind kind = fault.boundary->kind;
  const bool is_backward = kind == kInputGradient || kind == kOutputGradient;
  const CallId outer = step.enclosing(step.calls[tensor.call].parent, CallKind::kModule);
  // The work that leads into a module is that of the one around it.
  const CallId module =
      (kind == kInput || kind == kOutputGradient) && outer != 0 ? outer : tensor.call;

  TokenFinding found{.finding = {},
                     .moment = kind == kInput ? tensor.call : ends[tensor.call],
                     .affects_prefill = fault.affects_prefill};
  Finding& finding = found.finding;
  CallId call = module;
  finding.cause = Cause::kInside;
  if (fault.kind == TokenFault::Kind::kWeighting || (kind == kOutputGradient && outer == 0)) {
    std::tie(call, finding.cause) = std::pair(loss_after(step, tensor.call), Cause::kBatching);
  } else if (fault.kind == TokenFault::Kind::kPositions || (kind == kInput && outer == 0)) {
    finding.cause = Cause::kInput;
  } else if (!is_backward) {
    call = operator_in(step, ends, module, found.moment);
  }
  finding.place = place_of(step, call);
  if (is_backward && finding.cause == Cause::kInside) finding.place.phase = Phase::kBackward;
  finding.reason = reason_of(fault, columns, step.calls[tensor.call]);
  finding.token = pair.place;
  if (fault.kind == TokenFault::Kind::kRows) finding.error_in = fault.error_in;
  finding.error_out = fault.error_out;
  finding.error_limit = fault.limit;
  return found;
}

}  // namespace numprobe
