#include "record/call_recorder.h"

#include <fmt/core.h>

#include <algorithm>

namespace numprobe {
namespace {

using enum CallKind;

bool encloses_calls(const CallStart& start) {
  if (start.phase == Phase::kBackward && start.kind == kModule) return false;
  return start.kind == kModule || start.kind == kBackward || start.kind == kOptimizer;
}

bool is_true(std::span<const Argument> arguments, std::string_view name) {
  return std::ranges::any_of(arguments, [&](const Argument& argument) {
    return argument.name == name && argument.scalar == Scalar(true);
  });
}

}  // namespace

CallRecorder::CallRecorder(const RecordOptions& options, Process process, OffenderWatch watch,
                           TraceWriter& writer, Workers& workers)
    : options_(options),
      process_(process),
      writer_(writer),
      selection_(options),
      watch_(std::move(watch)),
      values_(writer, workers, options.checksum, options.needs_summaries_at_once()) {}

void CallRecorder::begin_step(int64_t number) {
  step_ = number;
  has_finished_module_ = false;
  last_gradients_.clear();
  kept_for_backward_.clear();
  values_.clear();
  tree_.clear();
  selection_.window().next_step();
  writer_.begin_step(number);
  watch_.begin_step(number);
}

ValueTable::Role CallRecorder::role_of(const CallStart& start, std::span<const Argument> inputs) {
  if (start.kind == kUpdate) return {start.module, false};
  ValueTable::Role role;
  bool has_two_owners = false;
  for (const Argument& input : inputs) {
    if (!input.tensor || input.tensor->storage == 0) continue;
    ValueTable::Role& other = values_.role(input.tensor->storage);
    role.from_gradient = role.from_gradient || other.from_gradient;
    has_two_owners = has_two_owners || (role.owner && other.owner && role.owner != other.owner);
    if (other.owner) role.owner = other.owner;
  }
  if (has_two_owners) role.owner.reset();
  return role;
}

Call CallRecorder::place(const CallStart& start, const CallTree::Scope& outer,
                         const ValueTable::Role& role) {
  const AutogradState& autograd = start.autograd;
  Call call;
  call.kind = start.kind;
  call.flags = start.flags;
  call.parent = outer.id;
  call.forward = start.forward;
  call.stack = start.stack;
  call.name = start.name;
  call.module = start.module.value_or(outer.module);
  call.phase = start.phase.value_or(outer.phase);
  if (start.phase) return call;

  // The engine turns gradients off. Python code that turns them on again repeats forward work.
  const bool repeats_forward =
      autograd.in_node &&
      (start.kind == kModule || (autograd.grad_enabled && start.stack != 0 && !outer.builds_graph));
  if (outer.recomputed || repeats_forward) call.flags |= kRecomputed;
  const bool is_closure = outer.phase == Phase::kOptimizer && autograd.grad_enabled;
  if (call.has(kRecomputed) || start.kind == kModule || is_closure) {
    call.phase = Phase::kForward;
  } else if (autograd.in_node) {
    call.phase = Phase::kBackward;
  } else if (outer.id == 0 && role.from_gradient) {
    call.phase = Phase::kOptimizer;  // Clipping, or an update rule written by hand.
  }
  if (call.phase == Phase::kOptimizer && role.owner) call.module = *role.owner;
  return call;
}

Ticket CallRecorder::admit(const CallStart& start, const Call& call, const CallTree::Scope& outer) {
  CallWindow& window = selection_.window();
  const bool has_place = !concerns_parameter(call.kind) && call.kind != kSaved;
  Ticket ticket;
  ticket.closes_window = has_place && window.enter(call);
  ticket.in_window = window.is_open() || outer.in_window;
  ticket.chosen = (ticket.in_window || !has_place) && selection_.records(call, outer.forward_name);
  ticket.keeps_tensors = ticket.chosen && selection_.keeps_tensors(call, outer.forward_name);
  ticket.step = step_;
  ticket.kind = call.kind;
  ticket.is_backward = call.phase == Phase::kBackward;
  ticket.flags = call.flags;
  ticket.name = call.name;
  ticket.module = call.module;
  ticket.awaits = start.awaits;
  ticket.is_opaque = start.is_opaque || options_.level == Level::kModule;
  ticket.is_differentiated_whole = start.is_differentiated_whole;
  ticket.stack = call.stack;
  return ticket;
}

Ticket CallRecorder::snapshot(const CallStart& start, std::span<Argument> values) {
  const CallTree::Scope scope = tree_.enclosing(false);
  Call call = place(start, scope, {});
  Ticket ticket = admit(start, call, scope);
  if (ticket.chosen) declare_shards(ticket, values, "output");
  for (Argument& value : values) {
    if (ticket.chosen) recognise(value, !call.is_state());
    if (value.tensor && call.kind == kGradient)
      values_.role(value.tensor->storage) = {call.module, true};
    if (!ticket.chosen) continue;
    const ValueId id = value.tensor ? read_output(ticket, value) : 0;
    call.outputs.push_back({value.name, value.index, id, value.scalar, value.requires_grad});
  }
  if (call.outputs.empty()) return ticket;
  const ValueId first = call.outputs.front().value;
  if (call.kind == kGradient &&
      std::exchange(last_gradients_[{call.module, call.name}], first) == first) {
    return ticket;
  }
  ticket.id = writer_.begin_call(call);
  writer_.end_call(ticket.id, 0, call.outputs);
  return ticket;
}

Ticket CallRecorder::begin(const CallStart& start, std::span<Argument> inputs) {
  if (!start.autograd.in_node && is_operation(start.kind)) tree_.leave_node();
  CallTree::Scope scope = tree_.enclosing(start.autograd.in_node);
  const ValueTable::Role role = role_of(start, inputs);
  Call call = place(start, scope, role);
  Ticket ticket = admit(start, call, scope);
  if (call.phase == Phase::kOptimizer) ticket.role = role;
  if (ticket.chosen) {
    declare_shards(ticket, inputs, "input");
    call.inputs = read_inputs(ticket, inputs, input_request(ticket, scope));
    if (const auto kept = kept_for_backward_.find(call.forward); kept != kept_for_backward_.end()) {
      call.inputs.insert(call.inputs.end(), kept->second.begin(), kept->second.end());
    }
  } else {
    call.flags |= kOutline;
  }
  if (ticket.chosen || encloses_calls(start)) ticket.id = writer_.begin_call(call);
  if (ticket.chosen && ticket.is_differentiated_whole) kept_for_backward_[ticket.id] = call.inputs;

  if (start.autograd.sequence >= 0 && (call.phase != Phase::kBackward || scope.builds_graph)) {
    tree_.claim(start.autograd.sequence,
                {ticket.id, call.stack, call.module, call.name, ticket.in_window},
                call.has(kRecomputed));
  }
  if (encloses_calls(start)) {
    scope.id = ticket.id;
    scope.kind = call.kind;
    scope.phase = call.phase;
    scope.module = call.module;
    scope.recomputed = call.has(kRecomputed);
    if (call.kind == kBackward) scope.builds_graph = is_true(inputs, "create_graph");
    ticket.depth = tree_.push(scope);
  }
  return ticket;
}

void CallRecorder::enter_node(uint64_t key, int64_t sequence, const CallStart& start) {
  if (tree_.is_in_node(key)) return;
  tree_.leave_node();
  open_node(key, start.module ? CallTree::ForwardCall{} : tree_.forward_of(sequence), start);
}

void CallRecorder::enter_node(uint64_t key, const Ticket& forward, const CallStart& start) {
  tree_.leave_node();
  open_node(key, {forward.id, forward.stack, forward.module, forward.name, forward.in_window},
            start);
}

void CallRecorder::open_node(uint64_t key, const CallTree::ForwardCall& forward, CallStart start) {
  CallTree::Scope scope = tree_.enclosing(true);
  start.phase = Phase::kBackward;
  start.forward = forward.id;
  start.stack = forward.stack;
  start.module = start.module.value_or(forward.module);
  const Call call = place(start, scope, {});
  // A node has no values of its own, and nothing tells when it ends.
  scope.id = writer_.begin_call(call);
  writer_.end_call(scope.id, 0, {});
  scope.kind = kNode;
  scope.phase = Phase::kBackward;
  scope.module = call.module;
  scope.forward_name = forward.name;
  scope.recomputed = false;
  scope.in_window = forward.in_window;
  scope.node_key = key;
  tree_.push(scope);
}

// Gives tensors the shards that the user declared for a parameter ("fc.weight") or for a module's
// side ("fc:output"). Each rank holds an equal part, in rank order.
void CallRecorder::declare_shards(const Ticket& ticket, std::span<Argument> arguments,
                                  std::string_view side) {
  if (options_.sharding.empty() || (ticket.kind != kModule && !concerns_parameter(ticket.kind))) {
    return;
  }
  const std::optional<int64_t> declared = selection_.sharded_dim(
      ticket.kind == kModule
          ? fmt::format("{}:{}", ticket.module, side)
          : fmt::format("{}{}{}", ticket.module, ticket.module.empty() ? "" : ".", ticket.name));
  if (!declared) return;
  for (Argument& argument : arguments) {
    if (!argument.tensor || argument.tensor->shard) continue;
    const Dims& shape = argument.tensor->view.layout.shape;
    const auto dims = static_cast<int64_t>(shape.size());
    if (*declared >= dims || *declared < -dims) continue;
    const auto dim = static_cast<size_t>((*declared + dims) % dims);
    Shard shard{shape, Dims(shape.size(), 0)};
    shard.whole_shape[dim] *= process_.world_size;
    shard.offset[dim] = shape[dim] * process_.rank;
    if (fits(shard, shape)) argument.tensor->shard = std::move(shard);
  }
}

ValueRequest CallRecorder::input_request(const Ticket& ticket, const CallTree::Scope& outer) const {
  ValueRequest request{Reading::kBoundary, Origin::kExternal, ticket.keeps_tensors,
                       options_.reread};
  if (is_operation(ticket.kind) || ticket.kind == kRegion) {
    request.reading = (ticket.flags & kView) != 0 ? Reading::kName : Reading::kConsumed;
  }
  if (ticket.is_opaque) {
    request.verify = true;
    const bool follows_work = outer.id != 0 || has_finished_module_;
    if (follows_work && ticket.kind != kUpdate) request.origin = Origin::kUnseen;
  }
  if (options_.level == Level::kStructure || !options_.inputs) request.reading = Reading::kName;
  return request;
}

ValueRequest CallRecorder::output_request(const Ticket& ticket) const {
  ValueRequest request{Reading::kBoundary, Origin::kExternal, ticket.keeps_tensors,
                       options_.reread};
  if (is_operation(ticket.kind) || ticket.kind == kRegion) {
    request.reading = ticket.awaits ? Reading::kConsumed : Reading::kResult;
    request.origin = (ticket.flags & kAllocates) != 0 ? Origin::kUninitialized : Origin::kResult;
    request.verify = false;
  } else if (ticket.is_opaque) {
    request.verify = true;
    if (ticket.kind == kGradient || ticket.kind == kSaved) request.origin = Origin::kUnseen;
    if (ticket.kind == kModule || ticket.kind == kUpdate) request.origin = Origin::kResult;
  }
  if ((ticket.kind == kGradient || ticket.kind == kApi) && ticket.awaits)
    request.reading = Reading::kFinal;
  const bool is_wanted =
      options_.outputs || concerns_parameter(ticket.kind) || ticket.kind == kSaved;
  if (options_.level == Level::kStructure || !is_wanted) request.reading = Reading::kName;
  return request;
}

void CallRecorder::recognise(Argument& argument, bool anywhere) {
  if (argument.tensor && argument.tensor->is_anonymous && options_.level != Level::kStructure) {
    values_.recognise(*argument.tensor, anywhere);
  }
}

// What an operator returns in memory that it was not given is new, whatever was there before.
void CallRecorder::recognise_results(const Ticket& ticket, std::span<Argument> outputs,
                                     std::span<const Argument> inputs) {
  for (Argument& output : outputs) {
    if (!output.tensor || !output.tensor->is_anonymous || output.written) continue;
    const bool was_given = std::ranges::any_of(inputs, [&](const Argument& input) {
      return input.tensor && input.tensor->storage == output.tensor->storage;
    });
    if (!is_operation(ticket.kind)) {
      if (ticket.chosen) recognise(output, true);
    } else if (!was_given) {
      values_.forget(output.tensor->storage);
    }
  }
}

std::vector<Slot> CallRecorder::read_inputs(Ticket& ticket, std::span<Argument> inputs,
                                            ValueRequest request) {
  std::vector<Slot> slots;
  slots.reserve(inputs.size());
  for (Argument& input : inputs) {
    recognise(input, true);
    Slot& slot =
        slots.emplace_back(Slot{input.name, input.index, 0, input.scalar, input.requires_grad});
    if (const auto* number = std::get_if<double>(&input.scalar)) ticket.non_finite.add(*number);
    if (!input.tensor) continue;
    slot.value = values_.find(*input.tensor, request);
    if (const Summary* summary = values_.last_summary()) ticket.non_finite.add(*summary);
    if (ticket.kind == kUpdate) values_.role(input.tensor->storage).owner = ticket.module;
  }
  return slots;
}

ValueId CallRecorder::read_output(const Ticket& ticket, const Argument& output) {
  const ValueRequest request = output_request(ticket);
  const bool pending = ticket.kind == kCollective;
  if (output.written || pending || request.origin == Origin::kUninitialized) {
    return values_.write(*output.tensor, request, pending);
  }
  return values_.find(*output.tensor, request);
}

void CallRecorder::end(const Ticket& ticket, std::span<Argument> outputs,
                       std::span<const Argument> inputs, bool failed) {
  if (ticket.step != step_) return;
  if (ticket.depth) tree_.pop(*ticket.depth);
  if (ticket.closes_window) selection_.window().close();
  has_finished_module_ = has_finished_module_ || ticket.kind == kModule;
  if (ticket.chosen) declare_shards(ticket, outputs, "output");
  recognise_results(ticket, outputs, inputs);

  std::vector<Slot> slots;
  NonFinite results;
  bool differs = false;
  for (const Argument& output : outputs) {
    if (output.tensor && output.tensor->storage != 0 &&
        (ticket.role.owner || ticket.role.from_gradient)) {
      values_.role(output.tensor->storage) = ticket.role;
    }
    if (!ticket.chosen) {
      const bool writes =
          ticket.kind == kRegion || (is_operation(ticket.kind) && (ticket.flags & kView) == 0);
      if (output.tensor && writes) values_.write_unseen(*output.tensor);
      continue;
    }
    Slot& slot =
        slots.emplace_back(Slot{output.name, output.index, 0, output.scalar, output.requires_grad});
    if (!output.tensor) continue;
    slot.value = read_output(ticket, output);
    if (const Summary* summary = values_.last_summary(); summary && watch_.is_watching()) {
      results.add(*summary);
      differs = differs || watch_.is_new(ticket.name, *summary);
    }
  }
  const bool computes =
      ticket.kind == (ticket.is_opaque ? kModule : kOperator) && (ticket.flags & kView) == 0;
  if (computes && watch_.take(ticket.non_finite, results, differs)) keep_offender(inputs, outputs);
  if (ticket.id != 0) writer_.end_call(ticket.id, failed ? kFailed : 0, slots);
  if (ticket.chosen && ticket.is_differentiated_whole && !slots.empty() && slots[0].value != 0) {
    kept_for_backward_[ticket.id].push_back({"output", 0, slots[0].value, {}});
  }
}

// An input that the call overwrote is gone by now; its name leads to the output.
void CallRecorder::keep_offender(std::span<const Argument> inputs,
                                 std::span<const Argument> outputs) {
  for (const std::span<const Argument> side : {inputs, outputs}) {
    for (const Argument& argument : side) {
      if (argument.tensor) {
        values_.find(*argument.tensor, {Reading::kBoundary, Origin::kUnseen, true, false});
      }
    }
  }
}

}  // namespace numprobe
