#include "bindings/capture.h"

#include <cstdio>

#include "dialects/aten.h"

namespace numprobe {

namespace nb = nanobind;

namespace {

// Not Python's warnings, which a filter can turn into exceptions.
void warn(const std::string& message) {
  std::fputs(("numprobe: warning: " + message + "\n").c_str(), stderr);
}

nb::handle argument_for(const OperatorSpec& spec, size_t position, nb::handle args,
                        nb::handle kwargs) {
  if (position < static_cast<size_t>(PyTuple_GET_SIZE(args.ptr()))) {
    return PyTuple_GET_ITEM(args.ptr(), static_cast<Py_ssize_t>(position));
  }
  if (kwargs.is_none()) return {};
  return PyDict_GetItem(kwargs.ptr(), spec.parameters[position].keyword.ptr());
}

}  // namespace

Capture::Capture(const std::filesystem::path& run, const std::string& options, int rank,
                 int world_size, nb::handle bridge)
    : recorder_(run, RecordOptions::from_json(options), {rank, world_size}, &warn),
      tensors_(bridge, recorder_),
      arguments_(bridge, tensors_, texts_, recorder_),
      stacks_(bridge, recorder_),
      is_grad_enabled_(bridge.attr("is_grad_enabled")) {}

OperatorSpec Capture::define_operator(const std::string& name, CallKind kind, uint16_t flags,
                                      bool awaits, bool returns_arguments,
                                      const std::vector<ParameterTuple>& parameters,
                                      size_t most_results) {
  OperatorSpec spec{texts_.keep(name), kind, flags, awaits, returns_arguments, most_results, {}};
  spec.scratch = aten_dialect().translate(name).value_or(Operator()).scratch;
  for (const auto& [keyword, access, fallback] : parameters) {
    spec.parameters.push_back(
        {texts_.keep(keyword), nb::str(keyword.c_str()), access, arguments_.scalar_of(fallback)});
  }
  return spec;
}

CallStart Capture::start_of(const OperatorSpec& spec) {
  CallStart start;
  start.kind = spec.kind;
  start.name = spec.name;
  start.flags = spec.flags;
  start.scratch = spec.scratch;
  start.awaits = spec.awaits;
  start.stack = stacks_.read();
  start.origin = stacks_.origin();
  return start;
}

std::vector<Argument> Capture::operator_inputs(const OperatorSpec& spec, nb::handle args,
                                               nb::handle kwargs) {
  std::vector<Argument> inputs;
  inputs.reserve(spec.parameters.size());
  for (size_t position = 0; position < spec.parameters.size(); ++position) {
    const OperatorSpec::Parameter& parameter = spec.parameters[position];
    if (parameter.access == Access::kOverwrite || parameter.access == Access::kIgnore) continue;
    if (const nb::handle given = argument_for(spec, position, args, kwargs)) {
      arguments_.add(inputs, parameter.name, given);
    } else if (parameter.fallback) {
      inputs.push_back({parameter.name, 0, std::nullopt, *parameter.fallback});
    }
  }
  return inputs;
}

std::vector<Argument> Capture::operator_outputs(const OperatorSpec& spec, nb::handle args,
                                                nb::handle kwargs, nb::handle result) {
  std::vector<Argument> outputs;
  if (!spec.returns_arguments && tensors_.is_tensor(result)) {
    outputs.push_back(
        {"out",
         0,
         tensors_.read(result, (spec.flags & kView) == 0 && spec.name.starts_with("aten.")),
         {}});
  } else if (!spec.returns_arguments) {
    arguments_.add(outputs, "out", result);
  }
  if (spec.most_results > 0 && outputs.size() > spec.most_results)
    outputs.resize(spec.most_results);
  const size_t returned = outputs.size();
  for (size_t position = 0; position < spec.parameters.size(); ++position) {
    const OperatorSpec::Parameter& parameter = spec.parameters[position];
    if (parameter.access != Access::kUpdate && parameter.access != Access::kOverwrite) continue;
    if (const nb::handle given = argument_for(spec, position, args, kwargs)) {
      arguments_.add(outputs, parameter.name, given);
    }
  }
  for (size_t i = returned; i < outputs.size(); ++i) outputs[i].written = true;
  return outputs;
}

nb::object Capture::run_operator(const OperatorSpec& spec, nb::handle function, nb::handle args,
                                 nb::handle kwargs, nb::handle shown, AutogradState autograd,
                                 Ticket* given) {
  Ticket own;
  Ticket& ticket = given != nullptr ? *given : own;
  std::vector<Argument> inputs;
  if (recorder_.is_active()) {
    exclusively([&] {
      CallStart start = start_of(spec);
      start.autograd = autograd;
      start.is_differentiated_whole = given != nullptr;
      // The engine's own operators have no stack, and need not ask.
      start.autograd.grad_enabled = start.stack != 0 && is_grad_enabled_().ptr() == Py_True;
      inputs = operator_inputs(spec, shown, kwargs);
      ticket = recorder_.begin(start, inputs);
    });
  }
  const bool perturbs = recorder_.options().perturb != Perturbation::kNone && ticket.chosen &&
                        spec.kind == CallKind::kOperator &&
                        (spec.flags & (kView | kAllocates)) == 0 &&
                        nb::hasattr(function, "perturbed");
  nb::object result =
      nb::steal(perturbs ? PyObject_CallMethod(function.ptr(), "perturbed", "OOO",
                                               nb::cast(ticket, nb::rv_policy::copy).ptr(),
                                               args.ptr(), kwargs.ptr())
                         : PyObject_Call(function.ptr(), args.ptr(),
                                         kwargs.is_none() ? nullptr : kwargs.ptr()));
  if (!result) {
    nb::python_error error;
    exclusively([&] { recorder_.end(ticket, {}, {}, true); });
    throw error;  // NOLINT(misc-throw-by-value-catch-by-reference): taken before the work above.
  }
  if (ticket.step >= 0) {
    exclusively([&] {
      std::vector<Argument> outputs = operator_outputs(spec, args, kwargs, result);
      recorder_.end(ticket, outputs, inputs);
    });
  }
  return result;
}

void Capture::keep_texts(CallStart& start) {
  start.name = texts_.keep(start.name);
  if (start.module) start.module = texts_.keep(*start.module);
}

void Capture::add_derivative(CallStart start, nb::handle gradients, nb::handle results) {
  exclusively([&] {
    keep_texts(start);
    std::vector<Argument> inputs;
    std::vector<Argument> outputs;
    arguments_.add(inputs, "grad_output", gradients);
    arguments_.add(outputs, "out", results);
    for (Argument& input : inputs) {
      if (input.tensor) input.tensor->is_computed = true;
    }
    recorder_.end(recorder_.begin(start, inputs), outputs, inputs);
  });
}

Ticket Capture::begin(CallStart start, nb::handle inputs, nb::handle source) {
  Ticket ticket;
  exclusively([&] {
    keep_texts(start);
    std::vector<Argument> arguments;
    arguments_.add_all(arguments, inputs);
    const bool anchors = start.kind == CallKind::kModule && !start.phase && source.is_none();
    if (nb::isinstance<nb::list>(source)) {
      start.stack = stacks_.frames_below(0, source);
      if (start.kind == CallKind::kModule) start.flags |= kFromMetadata;
    } else if (!source.is_none()) {
      start.stack = stacks_.frame_at(source[0], nb::cast<int>(source[1]));
    } else if (start.forward == 0) {
      start.stack = anchors ? stacks_.read_and_anchor() : stacks_.read();
      start.origin = stacks_.origin();
    }
    ticket = recorder_.begin(start, arguments);
    ticket.is_anchor = anchors;
  });
  return ticket;
}

void Capture::end(const Ticket& ticket, nb::handle outputs, nb::handle inputs, bool failed,
                  bool written, bool exposed) {
  bool ended = false;
  exclusively([&] {
    if (ticket.is_anchor) stacks_.release();
    std::vector<Argument> results;
    std::vector<Argument> arguments;
    if (ticket.chosen || ticket.kind != CallKind::kModule) arguments_.add_all(results, outputs);
    if (!inputs.is_none()) arguments_.add_all(arguments, inputs);
    for (Argument& result : results) {
      result.written = written;
      if (result.tensor) result.tensor->is_exposed = exposed;
    }
    ended = true;
    recorder_.end(ticket, results, arguments, failed);
  });
  // Results that could not be read must not leave the call open around all that follows.
  if (!ended) exclusively([&] { recorder_.end(ticket, {}, {}, failed); });
}

void Capture::reread(CallStart start, nb::handle tensors) {
  exclusively([&] {
    keep_texts(start);
    start.stack = stacks_.read();
    std::vector<Argument> arguments;
    arguments_.add_all(arguments, tensors);
    recorder_.reread(start, arguments);
  });
}

Ticket Capture::snapshot(CallStart start, nb::handle values) {
  Ticket ticket;
  exclusively([&] {
    keep_texts(start);
    if (start.kind == CallKind::kSaved && start.forward == 0) start.stack = stacks_.read();
    std::vector<Argument> arguments;
    arguments_.add_all(arguments, values);
    ticket = recorder_.snapshot(start, arguments);
  });
  return ticket;
}

FrozenTensor Capture::freeze(nb::handle description, bool whole) {
  FrozenTensor frozen;
  exclusively([&] {
    const TensorView view = view_of_description(description);
    const RecordOptions& options = recorder_.options();
    frozen.dtype = view.dtype;
    frozen.shape = view.layout.shape;
    if (view.dtype == DType::kOpaque || options.level == Level::kStructure) return;
    frozen.summary = std::make_shared<Summary>(recorder_.summarize(view));
    if (!whole && !options.may_keep_tensors() && !(options.tokens && may_describe_tokens(view)))
      return;
    const auto* bytes = static_cast<const std::byte*>(view.data);
    frozen.elements.assign(
        bytes, bytes + element_count(frozen.shape) * static_cast<int64_t>(info(view.dtype).bytes));
  });
  return frozen;
}

bool Capture::is_in_node(uint64_t key) {
  bool is_in = true;
  exclusively([&] { is_in = recorder_.is_in_node(key); });
  return is_in;
}

void Capture::enter_node(uint64_t key, int64_t sequence, const Ticket* forward, CallStart start) {
  exclusively([&] {
    keep_texts(start);
    if (forward != nullptr) {
      recorder_.enter_node(key, *forward, start);
    } else {
      recorder_.enter_node(key, sequence, start);
    }
  });
}

void Capture::use(const std::function<void(Recorder&, TensorReader&)>& work) {
  exclusively([&] { work(recorder_, tensors_); });
}

void Capture::add_settings(const std::string& section, const Settings& settings) {
  exclusively([&] {
    for (const auto& [key, value] : settings) {
      const auto [fact, is_new] =
          settings_.insert(std::string(kSettingFact).append(section).append(" ").append(key));
      if (is_new) recorder_.add_fact(*fact, value);
    }
  });
}

void Capture::next_step() {
  exclusively([&] {
    if (recorder_.is_active()) tensors_.sweep();
    recorder_.next_step();
  });
}

void Capture::go_to_step(int64_t number) {
  exclusively([&] { recorder_.go_to_step(number); });
}

void Capture::pause(bool is_paused) {
  exclusively([&] { recorder_.pause(is_paused); });
}

void Capture::add_fact(nb::handle key, nb::handle value) {
  exclusively([&] { recorder_.add_fact(text_of(key), text_of(value)); });
}

void Capture::add_gap(nb::handle what, nb::handle example) {
  exclusively([&] { recorder_.add_gap(text_of(what), text_of(example)); });
}

void Capture::close(bool interrupted) {
  exclusively([&] {
    recorder_.close(interrupted);
    tensors_.sweep();
  });
}

// Takes no lock: in the child of a fork, the thread that held it is gone.
void Capture::abandon() {
  abandoned_ = true;
  recorder_.abandon();
}

}  // namespace numprobe
