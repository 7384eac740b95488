#include "record/call_recorder.h"

#include <fmt/format.h>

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

Backlog::Need need_of(const Ticket& ticket) {
  using enum Backlog::Need;
  return ticket.keeps_tensors ? kElements : ticket.chosen ? kSummaries : kNothing;
}

// A choice is the indices that come with an operator's values.
void keep_draws_and_choices(const Ticket& ticket, std::span<Argument> outputs) {
  for (Argument& output : outputs) {
    if (output.tensor && ((ticket.flags & kRandom) != 0 ||
                          (output.index == 2 && !is_inexact(output.tensor->view.dtype))))
      output.tensor->stores_elements = true;
  }
}

}  // namespace

CallRecorder::CallRecorder(const RecordOptions& options, Process process, KeepTriggers watch,
                           TraceWriter& writer, Workers& workers)
    : options_(options),
      process_(process),
      selection_(options),
      source_(workers, options.checksum),
      writer_(options, std::move(watch), writer, source_) {}

void CallRecorder::begin_step(int64_t number) {
  step_ = number;
  has_finished_module_ = false;
  calls_ = 0;
  roles_.clear();
  tree_.clear();
  graph_modules_.begin_step();
  has_graph_modules_ = false;
  rows_.begin_step();
  selection_.window().next_step();
  writer_.begin_step(number);
}

StorageRole CallRecorder::role_of(const CallStart& start, std::span<const Argument> inputs) {
  if (start.kind == kUpdate) return {start.module, false};
  StorageRole role;
  bool has_two_owners = false;
  for (const Argument& input : inputs) {
    const auto known = input.tensor ? roles_.find(input.tensor->storage) : roles_.end();
    if (known == roles_.end()) continue;
    const StorageRole& other = known->second;
    role.from_gradient = role.from_gradient || other.from_gradient;
    has_two_owners = has_two_owners || (role.owner && other.owner && role.owner != other.owner);
    if (other.owner) role.owner = other.owner;
  }
  if (has_two_owners) role.owner.reset();
  return role;
}

Call CallRecorder::place(const CallStart& start, const CallTree::Scope& outer,
                         const StorageRole& role) {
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
  ticket.is_final_state = call.is_state() && call.phase == Phase::kOptimizer;
  ticket.flags = call.flags;
  ticket.name = call.name;
  ticket.module = call.module;
  ticket.scratch = start.scratch;
  ticket.awaits = start.awaits;
  ticket.rereads = start.rereads;
  ticket.is_opaque = start.is_opaque || options_.level == Level::kModule;
  ticket.is_differentiated_whole = start.is_differentiated_whole;
  ticket.follows_work = outer.id != 0 || has_finished_module_;
  ticket.stack = call.stack;
  return ticket;
}

Ticket CallRecorder::snapshot(const CallStart& start, std::span<Argument> values) {
  if (has_graph_modules_) tree_.leave_graph_modules({});
  const CallTree::Scope scope = tree_.enclosing(false);
  Call call = place(start, scope, {});
  Ticket ticket = admit(start, call, scope);
  if (ticket.chosen) declare_shards(ticket, values, "output");
  if (ticket.chosen && options_.tokens) rows_.mark(ticket, values);
  for (const Argument& value : values) {
    if (value.tensor && value.tensor->storage != 0 && call.kind == kGradient)
      roles_[value.tensor->storage] = {call.module, true};
  }
  if (!ticket.chosen || values.empty()) return ticket;
  ticket.id = ++calls_;
  write(&CallWriter::write_whole, ticket, std::move(call), values);
  return ticket;
}

void CallRecorder::reread(const CallStart& start, std::span<Argument> tensors) {
  if (options_.level != Level::kOperator) return;
  const CallTree::Scope scope = tree_.enclosing(start.autograd.in_node);
  Call call = place(start, scope, {});
  Ticket ticket = admit(start, call, scope);
  if (!ticket.chosen) return;
  ticket.id = ++calls_;
  write(&CallWriter::write_changes, ticket, std::move(call), tensors);
}

void CallRecorder::expose(uint64_t storage) {
  if (backlog_.is_empty()) return writer_.expose(storage);
  backlog_.add({}, Backlog::Need::kNothing, [this, storage](auto) { writer_.expose(storage); });
}

// In forward it opens the node's modules. In backward the node belongs to the one that was opened.
void CallRecorder::follow_graph(CallStart& start) {
  if (start.origin == nullptr) return void(tree_.leave_graph_modules({}));
  std::span<const NodeOrigin::Module> modules = start.origin->modules;
  if (start.autograd.in_node) {
    if (modules.empty() || !is_operation(start.kind)) return;
    const auto [forward, path] =
        graph_modules_.find(modules.back().key, tree_.enclosing(true).forward);
    if (forward != 0) std::tie(start.forward, start.module) = std::pair(forward, path);
    return;
  }
  if (start.kind == kModule && !modules.empty()) modules = modules.first(modules.size() - 1);
  if (tree_.begins_graph(start.origin->position)) {
    tree_.leave_graph_modules({});
    graph_modules_.begin_graph(calls_ + 1);
  }
  const size_t open = tree_.leave_graph_modules(modules);
  const CallTree::Scope outer = tree_.enclosing(false);
  // The paths of all of a graph's modules begin where it is run.
  const std::string_view root = open == 0 ? outer.module : outer.graph_root;
  for (const NodeOrigin::Module& module : modules.subspan(open)) open_graph_module(module, root);
}

void CallRecorder::open_graph_module(const NodeOrigin::Module& module, std::string_view root) {
  CallTree::Scope scope = tree_.enclosing(false);
  const bool is_open_already = module.path.empty() && scope.id != 0;
  scope.graph_key = module.key;
  scope.graph_root = root;
  if (!is_open_already) {
    CallStart start;
    start.kind = kModule;
    start.name = module.name;
    start.module = graph_modules_.path_below(root, module.path);
    start.flags = kFromMetadata;
    start.stack = module.stack;
    Call call = place(start, scope, {});
    Ticket ticket = admit(start, call, scope);
    if (!ticket.chosen) call.flags |= kOutline;
    if (ticket.closes_window) selection_.window().close();
    scope.id = ticket.id = ++calls_;
    scope.kind = kModule;
    scope.phase = call.phase;
    scope.module = call.module;
    scope.in_window = ticket.in_window;
    write(&CallWriter::write_whole, ticket, std::move(call), {});
  }
  graph_modules_.add(module.key, scope.id, scope.module);
  tree_.push(scope);
  has_graph_modules_ = true;
}

Ticket CallRecorder::begin(const CallStart& start, std::span<Argument> inputs) {
  if (!start.autograd.in_node && is_operation(start.kind)) tree_.leave_node();
  if (start.origin == nullptr && !has_graph_modules_) return begin_placed(start, inputs);
  CallStart placed = start;
  follow_graph(placed);
  return begin_placed(placed, inputs);
}

Ticket CallRecorder::begin_placed(const CallStart& start, std::span<Argument> inputs) {
  CallTree::Scope scope = tree_.enclosing(start.autograd.in_node);
  const StorageRole role = role_of(start, inputs);
  Call call = place(start, scope, role);
  Ticket ticket = admit(start, call, scope);
  if (call.phase == Phase::kOptimizer) ticket.role = role;
  if (start.kind == kOperator && is_true(inputs, "non_blocking")) {
    ticket.is_non_blocking = true;
    ticket.reads_device = inputs[0].tensor && inputs[0].tensor->fetch;
  }
  if (ticket.chosen) {
    declare_shards(ticket, inputs, "input");
    if (options_.tokens) rows_.mark(ticket, inputs);
  } else {
    call.flags |= kOutline;
  }
  for (const Argument& input : inputs) {
    if (ticket.chosen && ticket.kind == kUpdate && input.tensor && input.tensor->storage != 0)
      roles_[input.tensor->storage].owner = ticket.module;
  }
  ticket.may_have_node = call.phase != Phase::kBackward || scope.builds_graph;
  const bool has_new_node = is_new_node(ticket, start.autograd.sequence);
  if (has_new_node) call.flags |= kTracked;
  if (ticket.chosen || encloses_calls(start)) {
    ticket.id = ++calls_;
    write(&CallWriter::begin, ticket, call, inputs);
  }

  if (has_new_node) claim_node(ticket, start.autograd.sequence);
  if (encloses_calls(start)) {
    scope.id = ticket.id;
    scope.kind = call.kind;
    scope.phase = call.phase;
    scope.module = call.module;
    scope.recomputed = call.has(kRecomputed);
    scope.graph_key = {};
    if (call.kind == kBackward) scope.builds_graph = is_true(inputs, "create_graph");
    ticket.depth = tree_.push(scope);
  }
  return ticket;
}

bool CallRecorder::is_new_node(const Ticket& ticket, int64_t sequence) {
  return sequence >= 0 && ticket.may_have_node && tree_.is_unclaimed(sequence);
}

void CallRecorder::claim_node(const Ticket& ticket, int64_t sequence) {
  tree_.claim(sequence, {ticket.id, ticket.stack, ticket.module, ticket.name, ticket.in_window},
              (ticket.flags & kRecomputed) != 0);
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
  Ticket ticket;
  scope.id = ticket.id = ++calls_;
  write(&CallWriter::write_whole, ticket, call, {});
  scope.kind = kNode;
  scope.phase = Phase::kBackward;
  scope.module = call.module;
  scope.forward_name = forward.name;
  scope.recomputed = false;
  scope.in_window = forward.in_window;
  scope.node_key = key;
  scope.forward = forward.id;
  scope.graph_key = {};
  tree_.push(scope);
}

// Gives tensors the shards that were declared for a parameter ("fc.weight") or for a module's side
// ("fc:output"). The user's word counts before the parameter's own.
void CallRecorder::declare_shards(const Ticket& ticket, std::span<Argument> arguments,
                                  std::string_view side) {
  if ((options_.sharding.empty() && own_splits_.empty()) ||
      (ticket.kind != kModule && !concerns_parameter(ticket.kind)))
    return;
  const std::string name =
      ticket.kind == kModule
          ? fmt::format("{}:{}", ticket.module, side)
          : fmt::format("{}{}{}", ticket.module, ticket.module.empty() ? "" : ".", ticket.name);
  std::optional<Split> split = selection_.split_of(name);
  if (const auto own = own_splits_.find(name); !split && own != own_splits_.end())
    split = own->second;
  for (Argument& argument : arguments) {
    if (split && argument.tensor)
      split->apply(*argument.tensor, process_.rank, process_.world_size);
  }
}

void CallRecorder::end(const Ticket& ticket, std::span<Argument> outputs,
                       std::span<const Argument> inputs, bool failed) {
  if (ticket.step != step_) return;
  if (ticket.depth) tree_.pop(*ticket.depth);
  if (ticket.closes_window) selection_.window().close();
  has_finished_module_ = has_finished_module_ || ticket.kind == kModule;
  if (ticket.chosen) declare_shards(ticket, outputs, "output");
  if (ticket.chosen && options_.tokens) rows_.mark(ticket, outputs, inputs);
  if (ticket.kind == kOperator && options_.for_follow) keep_draws_and_choices(ticket, outputs);
  if (is_operation(ticket.kind)) forget_new_memory(outputs, inputs);
  for (const Argument& output : outputs) {
    if (output.tensor && output.tensor->storage != 0 &&
        (ticket.role.owner || ticket.role.from_gradient)) {
      roles_[output.tensor->storage] = ticket.role;
    }
  }
  uint16_t flags = failed ? kFailed : 0;
  if (is_new_node(ticket, ticket.sequence)) {
    flags |= kTracked;
    claim_node(ticket, ticket.sequence);
  }
  if (!must_put_off(outputs)) return writer_.end(ticket, outputs, inputs, flags);
  backlog_.add(outputs, need_of(ticket), [this, ticket, flags](std::span<Argument> kept) {
    writer_.end(ticket, kept, {}, flags);
  });
}

// What an operator returns in memory that it was not given is new, whatever was there before.
void CallRecorder::forget_new_memory(std::span<const Argument> outputs,
                                     std::span<const Argument> inputs) {
  for (const Argument& output : outputs) {
    if (!output.tensor || !output.tensor->is_anonymous || output.written) continue;
    const bool was_given = std::ranges::any_of(inputs, [&](const Argument& input) {
      return input.tensor && input.tensor->storage == output.tensor->storage;
    });
    if (!was_given) forget(output.tensor->storage);
  }
}

void CallRecorder::forget(uint64_t storage) {
  roles_.erase(storage);
  if (backlog_.is_empty()) return writer_.forget(storage);
  backlog_.add({}, Backlog::Need::kNothing, [this, storage](auto) { writer_.forget(storage); });
}

void CallRecorder::forget_values() {
  roles_.clear();
  writer_.forget_values();
}

// Elsewhere a value is known by its memory, and its summary may follow its call into the trace.
bool CallRecorder::must_put_off(std::span<const Argument> arguments, bool rereads) const {
  if (!backlog_.is_empty()) return true;
  if (writer_.is_watching() || options_.level == Level::kStructure) return false;
  const bool verifies = options_.level == Level::kModule || options_.reread || rereads;
  return std::ranges::any_of(arguments, [&](const Argument& argument) {
    return argument.tensor && argument.tensor->submit &&
           (verifies || argument.tensor->is_anonymous);
  });
}

void CallRecorder::write(Writing writing, const Ticket& ticket, Call call,
                         std::span<Argument> arguments) {
  if (!must_put_off(arguments, ticket.rereads || ticket.is_opaque))
    return (writer_.*writing)(ticket, std::move(call), arguments);
  backlog_.add(arguments, need_of(ticket),
               [=, this](std::span<Argument> kept) { (writer_.*writing)(ticket, call, kept); });
}

}  // namespace numprobe
