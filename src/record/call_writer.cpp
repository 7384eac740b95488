#include "record/call_writer.h"
#include "trace/following.h"

#include <utility>

namespace numprobe {
namespace {

using enum CallKind;

Slot slot_of(const Argument& argument) {
  Slot slot{argument.name, argument.index, 0, {}};
  if (!std::holds_alternative<std::monostate>(argument.scalar)) slot.scalar = argument.scalar;
  slot.requires_grad = argument.requires_grad;
  return slot;
}

}  // namespace

void CallWriter::begin_step(int64_t number) {
  written_.clear();
  last_gradients_.clear();
  kept_for_backward_.clear();
  scratch_.clear();
  values_.clear();
  writer_.begin_step(number);
  watch_.begin_step(number);
  values_.wait_for_devices(watch_.is_watching());
}

CallWriter::Written& CallWriter::written(CallId ticket) {
  if (ticket >= written_.size()) written_.resize(ticket + 1);
  return written_[ticket];
}

void CallWriter::write_begin(const Ticket& ticket, Call& call) {
  call.parent = written(call.parent).id;
  call.forward = written(call.forward).id;
  written(ticket.id).id = writer_.begin_call(call);
}

void CallWriter::begin(const Ticket& ticket, Call call, std::span<Argument> inputs) {
  if (ticket.chosen) {
    call.inputs.swap(slots_);
    read_inputs(ticket, inputs, call.inputs);
    for (const Slot& input : call.inputs) {
      if (ticket.kind == kUpdate) last_updated_ = std::max(last_updated_, input.value);
    }
    if (const auto kept = kept_for_backward_.find(call.forward); kept != kept_for_backward_.end()) {
      call.inputs.insert(call.inputs.end(), kept->second.begin(), kept->second.end());
    }
    if (ticket.is_differentiated_whole) kept_for_backward_[ticket.id] = call.inputs;
  }
  write_begin(ticket, call);
  if (ticket.chosen) call.inputs.swap(slots_);
}

void CallWriter::end(const Ticket& ticket, std::span<Argument> outputs,
                     std::span<const Argument> inputs, uint16_t flags) {
  for (Argument& output : outputs) {
    if (ticket.chosen && !is_operation(ticket.kind) && !output.written) recognise(output, true);
  }
  const bool is_view = (ticket.flags & kView) != 0;
  std::vector<Slot>& slots = slots_;
  slots.clear();
  NonFinite results;
  bool differs = false;
  for (const Argument& output : outputs) {
    if (!ticket.chosen) {
      const bool writes = ticket.kind == kRegion || (is_operation(ticket.kind) && !is_view);
      if (output.tensor && writes) values_.write_unseen(*output.tensor);
      continue;
    }
    slots.push_back(read_output(ticket, output));
    const Summary* summary = values_.last_summary();
    if (watch_.is_watching() && output.index > 0 && output.index <= 32 &&
        (ticket.scratch >> (output.index - 1) & 1U) != 0) {
      scratch_.insert(slots.back().value);
    } else if (output.tensor && summary != nullptr && watch_.is_watching()) {
      results.add(*summary);
      differs = differs || watch_.is_new(ticket.name, *summary);
    }
  }
  const Written own = written(ticket.id);
  const bool computes = ticket.kind == (ticket.is_opaque ? kModule : kOperator) && !is_view;
  if (computes && watch_.take(own.inputs, results, differs)) {
    keep_offender(inputs, outputs);
    values_.wait_for_devices(watch_.is_watching());
  }
  if (own.id != 0) writer_.end_call(own.id, flags, slots);
  if (ticket.chosen && ticket.is_differentiated_whole && !slots.empty() && slots[0].value != 0) {
    kept_for_backward_[ticket.id].push_back({"output", 0, slots[0].value, {}});
  }
}

void CallWriter::write_whole(const Ticket& ticket, Call call, std::span<Argument> outputs) {
  for (Argument& output : outputs) {
    recognise(output, !call.is_state());
    call.outputs.push_back(read_output(ticket, output));
  }
  if (call.kind == kGradient) {
    const ValueId first = call.outputs.front().value;
    if (std::exchange(last_gradients_[{call.module, call.name}], first) == first) return;
  }
  write_begin(ticket, call);
  writer_.end_call(written(ticket.id).id, 0, call.outputs);
}

void CallWriter::write_changes(const Ticket& ticket, Call call, std::span<Argument> tensors) {
  for (const Argument& one : tensors) {
    if (one.tensor) values_.expose(one.tensor->storage);
  }
  for (const Argument& one : tensors) {
    if (!one.tensor || !one.tensor->has_memory()) continue;
    ValueRequest request{Reading::kName, Origin::kUnseen, ticket.keeps_tensors};
    const ValueId before = values_.find(*one.tensor, request);
    request.reading = Reading::kResult;
    request.is_handed_out = one.name == "out";
    const ValueId after = values_.find(*one.tensor, request);
    if (after != before) call.outputs.push_back({one.name, one.index, after, {}});
  }
  if (call.outputs.empty()) return;
  write_begin(ticket, call);
  writer_.end_call(written(ticket.id).id, 0, call.outputs);
}

ValueRequest CallWriter::input_request(const Ticket& ticket) const {
  ValueRequest request{Reading::kBoundary, Origin::kExternal, ticket.keeps_tensors,
                       options_.reread || ticket.rereads};
  if (is_operation(ticket.kind) || ticket.kind == kRegion) {
    request.reading = (ticket.flags & kView) != 0 ? Reading::kName : Reading::kConsumed;
  }
  // A copy back to the device need not wait for the copy to the host.
  if (ticket.is_non_blocking) {
    request.reading = Reading::kResult;
    request.is_handed_out = true;
  }
  if (ticket.is_opaque) {
    request.verify = true;
    if (ticket.follows_work && ticket.kind != kUpdate && ticket.name != kFollowedState)
      request.origin = Origin::kUnseen;
  }
  if (ticket.name == kFollowedGradient) request.origin = Origin::kUnseen;
  if (options_.level == Level::kStructure || !options_.inputs) request.reading = Reading::kName;
  return request;
}

ValueRequest CallWriter::output_request(const Ticket& ticket) const {
  ValueRequest request{Reading::kBoundary, Origin::kExternal, ticket.keeps_tensors,
                       options_.reread};
  if (is_operation(ticket.kind) || ticket.kind == kRegion) {
    request.reading = ticket.awaits ? Reading::kConsumed : Reading::kResult;
    request.origin = (ticket.flags & kAllocates) != 0 ? Origin::kUninitialized : Origin::kResult;
    request.verify = false;
  } else if (ticket.is_opaque) {
    request.verify = true;
    if (ticket.kind == kGradient || ticket.kind == kSaved || ticket.is_final_state)
      request.origin = Origin::kUnseen;
    if (ticket.kind == kModule || ticket.kind == kUpdate) request.origin = Origin::kResult;
  }
  if ((ticket.kind == kGradient || ticket.kind == kApi) && ticket.awaits)
    request.reading = Reading::kFinal;
  if (ticket.name == kResultGradient) request.origin = Origin::kUnseen;
  if (ticket.kind == kUpdate) request.stale_up_to = last_updated_;
  request.is_handed_out = ticket.kind == kModule || ticket.kind == kSaved;
  const bool is_wanted =
      options_.outputs || concerns_parameter(ticket.kind) || ticket.kind == kSaved;
  if (options_.level == Level::kStructure || !is_wanted) request.reading = Reading::kName;
  return request;
}

void CallWriter::recognise(Argument& argument, bool anywhere) {
  if (argument.tensor && argument.tensor->is_anonymous && options_.level != Level::kStructure) {
    values_.recognise(*argument.tensor, anywhere);
  }
}

void CallWriter::read_inputs(const Ticket& ticket, std::span<Argument> inputs,
                             std::vector<Slot>& slots) {
  const ValueRequest request = input_request(ticket);
  NonFinite& non_finite = written(ticket.id).inputs;
  slots.clear();
  for (Argument& input : inputs) {
    recognise(input, true);
    Slot& slot = slots.emplace_back(slot_of(input));
    if (const auto* number = std::get_if<double>(&input.scalar)) non_finite.add(*number);
    if (!input.tensor) continue;
    slot.value = values_.find(*input.tensor, request);
    const Summary* summary = values_.last_summary();
    if (summary != nullptr && watch_.is_watching() && !scratch_.contains(slot.value))
      non_finite.add(*summary);
  }
}

Slot CallWriter::read_output(const Ticket& ticket, const Argument& output) {
  Slot slot = slot_of(output);
  if (!output.tensor) return slot;
  const ValueRequest request = output_request(ticket);
  const bool pending =
      ticket.kind == kCollective ||
      (ticket.is_non_blocking && !output.tensor->fetch && (output.written || ticket.reads_device));
  slot.value = output.written || pending || request.origin == Origin::kUninitialized
                   ? values_.write(*output.tensor, request, pending)
                   : values_.find(*output.tensor, request);
  return slot;
}

// An input that the call overwrote is gone by now; its name leads to the output.
void CallWriter::keep_offender(std::span<const Argument> inputs,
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
