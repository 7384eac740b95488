#include "bindings/bindings.h"
#include "bindings/capture.h"

namespace numprobe {

namespace nb = nanobind;
using namespace nb::literals;

namespace {

void bind_vocabulary(nb::module_& m) {
  nb::enum_<CallKind>(m, "Kind")
      .value("MODULE", CallKind::kModule)
      .value("OPERATOR", CallKind::kOperator)
      .value("COLLECTIVE", CallKind::kCollective)
      .value("BACKWARD", CallKind::kBackward)
      .value("OPTIMIZER", CallKind::kOptimizer)
      .value("UPDATE", CallKind::kUpdate)
      .value("PARAMETER", CallKind::kParameter)
      .value("BUFFER", CallKind::kBuffer)
      .value("GRADIENT", CallKind::kGradient)
      .value("SAVED", CallKind::kSaved)
      .value("REGION", CallKind::kRegion)
      .value("API", CallKind::kApi);
  nb::enum_<Phase>(m, "Phase")
      .value("FORWARD", Phase::kForward)
      .value("BACKWARD", Phase::kBackward)
      .value("OPTIMIZER", Phase::kOptimizer);
  nb::enum_<Access>(m, "Access")
      .value("READ", Access::kRead)
      .value("UPDATE", Access::kUpdate)
      .value("OVERWRITE", Access::kOverwrite)
      .value("IGNORE", Access::kIgnore);
  m.attr("CALLS_NOT_RECORDED") = kCallsNotRecorded;
  m.attr("VIEW") = uint16_t{kView};
  m.attr("RANDOM") = uint16_t{kRandom};
  m.attr("ALLOCATES") = uint16_t{kAllocates};
  m.attr("ALTERED") = uint16_t{kAltered};
}

CallStart start_of(const Capture& capture, CallKind kind, std::string_view name,
                   std::optional<std::string_view> module, std::optional<Phase> phase,
                   const Ticket* forward) {
  CallStart start;
  start.kind = kind;
  start.name = name;
  start.module = module;
  start.phase = phase;
  if (forward != nullptr && forward->step == capture.recorder().step()) start.forward = forward->id;
  return start;
}

Ticket begin(Capture& capture, CallKind kind, std::string_view name,
             std::optional<std::string_view> module, nb::handle inputs, std::optional<Phase> phase,
             bool in_node, int64_t sequence, const Ticket* forward, bool opaque, nb::handle source,
             bool awaits, bool rereads) {
  CallStart start = start_of(capture, kind, name, module, phase, forward);
  if (kind == CallKind::kApi && forward != nullptr) start.module = forward->module;
  start.autograd = {in_node, false, sequence};
  start.awaits = awaits;
  start.is_opaque = opaque;
  start.rereads = rereads;
  start.is_differentiated_whole = kind == CallKind::kRegion && sequence < 0;
  return capture.begin(start, inputs, source);
}

Ticket snapshot(Capture& capture, CallKind kind, std::string_view name,
                std::optional<std::string_view> module, nb::handle values,
                std::optional<Phase> phase, bool awaits, const Ticket* forward, bool opaque) {
  CallStart start = start_of(capture, kind, name, module, phase, forward);
  start.awaits = awaits;
  start.is_opaque = opaque;
  return capture.snapshot(start, values);
}

void reread(Capture& capture, std::string_view name, nb::handle tensors, bool in_node) {
  CallStart start = start_of(capture, CallKind::kRegion, name, std::nullopt, std::nullopt, nullptr);
  start.flags = kCustom;
  start.autograd.in_node = in_node;
  capture.reread(start, tensors);
}

void expose(Capture& capture, nb::handle tensor) {
  capture.use([&](Recorder& recorder, TensorReader& tensors) {
    recorder.expose(tensors.read(tensor).storage);
  });
}

void settle(Capture& capture, nb::handle tensor) {
  capture.use(
      [&](Recorder& recorder, TensorReader& tensors) { recorder.settle(tensors.read(tensor)); });
}

void declare_split(Capture& capture, const std::string& parameter, int64_t dim, int64_t parts,
                   int64_t index, int64_t stride) {
  capture.use([&](Recorder& recorder, TensorReader&) {
    recorder.declare_split(parameter, {dim, parts, index, stride});
  });
}

void enter_node(Capture& capture, uint64_t key, int64_t sequence, std::string_view name,
                std::optional<std::string_view> module, bool custom, const Ticket* forward) {
  CallStart start = start_of(capture, CallKind::kNode, name, module, Phase::kBackward, nullptr);
  start.flags = custom ? kCustom : 0;
  capture.enter_node(key, sequence, forward, start);
}

void add_derivative(Capture& capture, CallKind kind, std::string_view name, const Ticket* forward,
                    nb::handle gradients, nb::handle results) {
  CallStart start = start_of(capture, kind, name, std::nullopt, Phase::kBackward, forward);
  start.autograd.in_node = true;
  capture.add_derivative(start, gradients, results);
}

std::pair<nb::object, Ticket> run_differentiable(Capture& capture, const OperatorSpec& spec,
                                                 nb::handle function, const nb::tuple& args,
                                                 bool in_node) {
  Ticket ticket;
  nb::object result =
      capture.run_operator(spec, function, args, nb::none(), args, {in_node}, &ticket);
  return {std::move(result), ticket};
}

nb::object run_operator(Capture& capture, const OperatorSpec& spec, nb::handle function,
                        const nb::tuple& args, nb::handle kwargs, const nb::tuple& shown,
                        bool in_node, int64_t sequence) {
  return capture.run_operator(spec, function, args, kwargs, shown, {in_node, false, sequence});
}

// Returns the configuration's path, and whether the step hooks are wanted.
std::pair<std::filesystem::path, bool> configure(const std::filesystem::path& run,
                                                 std::string_view json, int rank,
                                                 std::string_view device) {
  const RecordOptions options = RecordOptions::from_json(json);
  return {configure_kernel_dump(options, run, rank, device), options.kernel.step_hooks};
}

}  // namespace

void bind_recording(nb::module_& m) {
  bind_vocabulary(m);
  nb::class_<Ticket>(m, "Ticket")
      .def_ro("name", &Ticket::name)
      .def_ro("flags", &Ticket::flags)
      .def_ro("keeps_tensors", &Ticket::keeps_tensors)
      .def_ro("is_backward", &Ticket::is_backward);
  const nb::class_<OperatorSpec> operator_spec(m, "OperatorSpec");
  const nb::class_<FrozenTensor> frozen_tensor(m, "FrozenTensor");
  m.attr("STEP_PAST_ANY_DUMP") = kStepPastAnyDump;
  m.attr("NO_KERNEL_WAS_DUMPED") = kNoKernelWasDumped;
  m.def("configure_kernel_dump", &configure, "run"_a, "options"_a, "rank"_a, "device"_a);
  m.def("numerical_environment", &numerical_environment);
  m.def("options_in", [](const std::vector<std::string>& words) { return options_in(words); });
  m.def("check_options", [](std::string_view json) { RecordOptions::from_json(json); });

  nb::class_<Capture>(m, "Capture", nb::is_weak_referenceable())
      .def(nb::init<const std::filesystem::path&, const std::string&, int, int, nb::handle>(),
           "run"_a, "options"_a, "rank"_a, "world_size"_a, "bridge"_a)
      .def_prop_ro("is_active", [](const Capture& self) { return self.recorder().is_active(); })
      .def_prop_ro("step", [](const Capture& self) { return self.recorder().step(); })
      .def_prop_ro(
          "wants_operators",
          [](const Capture& self) { return self.recorder().options().level != Level::kModule; })
      .def_prop_ro("wants_tokens",
                   [](const Capture& self) { return self.recorder().options().tokens; })
      .def_prop_ro("is_open", [](const Capture& self) { return self.recorder().is_open(); })
      .def("define_operator", &Capture::define_operator, "name"_a, "kind"_a, "flags"_a, "awaits"_a,
           "returns_arguments"_a, "parameters"_a, "most_results"_a = 0, nb::keep_alive<0, 1>())
      .def("run_operator", &run_operator, "spec"_a, "function"_a, "args"_a, "kwargs"_a.none(),
           "shown"_a, "in_node"_a, "sequence"_a)
      .def("run_differentiable", &run_differentiable, "spec"_a, "function"_a, "args"_a, "in_node"_a)
      .def("add_derivative", &add_derivative, "kind"_a, "name"_a, "forward"_a.none(), "gradients"_a,
           "results"_a)
      .def("freeze", &Capture::freeze, "description"_a, "whole"_a)
      .def("begin", &begin, "kind"_a, "name"_a, "module"_a.none(), "inputs"_a,
           "phase"_a = nb::none(), "in_node"_a = false, "sequence"_a = -1, "forward"_a = nb::none(),
           "opaque"_a = false, "source"_a = nb::none(), "awaits"_a = false, "rereads"_a = false)
      .def("end", &Capture::end, "ticket"_a, "outputs"_a, "inputs"_a = nb::none(),
           "failed"_a = false, "written"_a = false, "exposed"_a = false)
      .def("reread", &reread, "name"_a, "tensors"_a, "in_node"_a)
      .def("settle", &settle, "tensor"_a)
      .def("expose", &expose, "tensor"_a)
      .def("snapshot", &snapshot, "kind"_a, "name"_a, "module"_a.none(), "values"_a,
           "phase"_a = nb::none(), "awaits"_a = false, "forward"_a = nb::none(), "opaque"_a = false)
      .def("is_in_node", &Capture::is_in_node, "key"_a)
      .def("enter_node", &enter_node, "key"_a, "sequence"_a, "name"_a, "module"_a.none(),
           "custom"_a, "forward"_a = nb::none())
      .def_prop_ro("rank", [](const Capture& self) { return self.recorder().rank(); })
      .def("keep_all_arguments", &Capture::keep_all_arguments, "describe"_a, "with_requires_grad"_a)
      .def("go_to_step", &Capture::go_to_step, "number"_a)
      .def("pause", &Capture::pause, "is_paused"_a)
      .def("next_step", &Capture::next_step)
      .def("declare_split", &declare_split, "parameter"_a, "dim"_a, "parts"_a, "index"_a,
           "stride"_a)
      .def("add_fact", &Capture::add_fact, "key"_a, "value"_a)
      .def("add_settings", &Capture::add_settings, "section"_a, "settings"_a)
      .def("add_gap", &Capture::add_gap, "what"_a, "example"_a)
      .def("close", &Capture::close, "interrupted"_a)
      .def("abandon", &Capture::abandon);
}

}  // namespace numprobe
