#include "bindings/observer.h"

#include <fmt/format.h>

#include <exception>

#include "bindings/bindings.h"
#include "bindings/interruption.h"

namespace numprobe {

namespace nb = nanobind;

Observer::Observer(Capture& capture, uintptr_t shim, nb::object define, nb::dict owners)
    : capture_(capture),
      shim_(*reinterpret_cast<const observer::Shim*>(shim)),  // NOLINT(performance-no-int-to-ptr)
      define_(std::move(define)),
      owners_(std::move(owners)) {}

// PyTorch swallows what a callback throws, so Ctrl-C and SystemExit are raised again afterwards.
template <typename Work>
void Observer::safely(const Work& work) noexcept {
  const nb::error_scope others;
  try {
    capture_.exclusively(work);
  } catch (nb::python_error& error) {
    raise_later(error);
  } catch (...) {  // NOLINT(bugprone-empty-catch): counting the gap has failed too.
  }
}

bool Observer::attach() {
  const auto define = [](void* self, const char* name, const char* overload, bool* rearranges,
                         bool* is_collective, bool* is_known) {
    auto& own = *static_cast<Observer*>(self);
    const Definition* found = nullptr;
    *is_known = false;
    own.safely([&] {
      *is_known = true;
      const Definition& definition = own.definition_of(name, overload);
      *rearranges = definition.rearranges;
      *is_collective = definition.translate.is_valid();
      if (definition.spec != nullptr) found = &definition;
    });
    return static_cast<const void*>(found);
  };
  const observer::Engine engine{
      nb::find(this).ptr(), this, define,
      [](void* self, observer::Call* call) { static_cast<Observer*>(self)->begin(*call); },
      [](void* self, observer::Call* call) { static_cast<Observer*>(self)->end(*call); }};
  is_attached_ = shim_.attach(&engine);
  if (is_attached_) capture_.tensors_.use_shim(&shim_);
  return is_attached_;
}

void Observer::close() {
  if (std::exchange(is_attached_, false)) shim_.detach();
}

const Observer::Definition& Observer::definition_of(const char* name, const char* overload) {
  if (const auto known = definitions_.find({name, overload}); known != definitions_.end())
    return known->second;
  const nb::object given = define_(name, overload);
  Definition definition{given[0], nullptr, {}, nb::cast<bool>(given[2])};
  if (!definition.owner.is_none())
    definition.spec = &nb::cast<const OperatorSpec&>(definition.owner);
  if (!given[1].is_none()) definition.translate = given[1];
  return definitions_[{name, overload}] = std::move(definition);
}

void Observer::begin(observer::Call& call) {
  if (!capture_.recorder_.is_active()) return;
  const auto& definition = *static_cast<const Definition*>(call.definition);
  const OperatorSpec& spec = *definition.spec;
  safely([&] {
    CallStart start = capture_.start_of(spec);
    if (capture_.stacks_.was_compiling()) return;
    start.autograd = {call.node.handle != nullptr, call.grad_enabled && start.stack != 0};
    if (start.autograd.in_node) enter_node(call.node);
    if (unused_.empty()) unused_.push_back(&calls_.emplace_back());
    OpenCall& open = *unused_.back();
    unused_.pop_back();
    call.state = &open;
    open.ticket = {};
    if (definition.translate) {
      nb::list arguments;
      for (size_t position = 0; position < spec.parameters.size(); ++position)
        arguments.append(object_of(call, static_cast<int>(position)));
      const nb::object given = open.objects.emplace_back(nb::tuple(arguments));
      open.inputs = capture_.operator_inputs(
          spec, open.objects.emplace_back(definition.translate(given)), nb::none());
    }
    for (size_t position = 0; !definition.translate && position < spec.parameters.size();
         ++position) {
      const OperatorSpec::Parameter& parameter = spec.parameters[position];
      if (parameter.access == Access::kRead || parameter.access == Access::kUpdate)
        read(call, static_cast<int>(position), parameter.name, open.inputs);
    }
    open.ticket = capture_.recorder_.begin(start, open.inputs);
  });
}

void Observer::end(observer::Call& call) {
  const auto& definition = *static_cast<const Definition*>(call.definition);
  const OperatorSpec& spec = *definition.spec;
  OpenCall& open = *static_cast<OpenCall*>(call.state);
  safely([&] {
    if (open.ticket.step < 0) return;
    if (call.failed) return capture_.recorder_.end(open.ticket, {}, {}, true);
    if (definition.translate) {
      const nb::object result = object_of(call, observer::kResults);
      open.outputs = capture_.operator_outputs(spec, open.objects[0], nb::none(), result);
      open.objects.push_back(result);
    } else {
      if (!spec.returns_arguments) read(call, observer::kResults, "out", open.outputs);
      const size_t returned = open.outputs.size();
      for (size_t position = 0; position < spec.parameters.size(); ++position) {
        const OperatorSpec::Parameter& parameter = spec.parameters[position];
        if (parameter.access == Access::kUpdate || parameter.access == Access::kOverwrite)
          read(call, static_cast<int>(position), parameter.name, open.outputs);
      }
      for (size_t i = returned; i < open.outputs.size(); ++i) open.outputs[i].written = true;
    }
    open.ticket.sequence = call.sequence;
    capture_.recorder_.end(open.ticket, open.outputs, open.inputs);
  });
  open.inputs.clear();
  open.outputs.clear();
  open.objects.clear();
  unused_.push_back(&open);
}

// As BackwardPasses.enter_node in python/numprobe/torch/backward.py.
void Observer::enter_node(const observer::Node& node) {
  const nb::object leaf =
      node.leaf != nullptr ? nb::steal(shim_.to_python(node.leaf)) : nb::object();
  const auto identity = reinterpret_cast<uintptr_t>(leaf.ptr());
  const uint64_t key = leaf ? uint64_t{1} << 63U | identity : static_cast<uint64_t>(node.sequence);
  if (capture_.recorder_.is_in_node(key)) return;
  CallStart start;
  start.kind = CallKind::kNode;
  start.flags = node.is_custom ? kCustom : 0;
  if (leaf) {
    const nb::handle owner = PyDict_GetItem(owners_.ptr(), nb::int_(identity).ptr());
    start.module = capture_.texts_.keep(owner ? text_of(owner[0]) : "");
    start.name =
        capture_.texts_.keep(fmt::format("AccumulateGrad({})", owner ? text_of(owner[1]) : ""));
  } else {
    start.name = capture_.texts_.keep(shim_.node_name(node.handle));
  }
  capture_.recorder_.enter_node(key, leaf ? 0 : node.sequence, start);
}

void Observer::read(observer::Call& call, int position, std::string_view name,
                    std::vector<Argument>& to) {
  std::exception_ptr failure;
  auto take = [&](const observer::Item& item) {
    try {
      add(item, name, to, *static_cast<OpenCall*>(call.state));
    } catch (...) {
      failure = std::current_exception();
    }
  };
  const auto sink = [](void* context, const observer::Item* item) {
    (*static_cast<decltype(take)*>(context))(*item);
  };
  const bool is_read = shim_.read(&call, position, sink, &take);
  if (failure) std::rethrow_exception(failure);
  if (!is_read) throw Error(fmt::format("PyTorch does not show {} of an operator", name));
}

void Observer::add(const observer::Item& item, std::string_view name, std::vector<Argument>& to,
                   OpenCall& open) {
  using enum observer::Item::Kind;
  if (item.kind == kObject) {
    // NOLINTNEXTLINE(*-const-cast)
    auto* object = static_cast<PyObject*>(const_cast<void*>(item.items));
    return capture_.arguments_.add(to, name, open.objects.emplace_back(nb::borrow(object)),
                                   item.index);
  }
  Argument& argument = to.emplace_back();
  argument.name = name;
  argument.index = item.index;
  if (item.kind == kTensor)
    capture_.tensors_.read(item.tensor, open.objects, argument.tensor.emplace());
  if (item.kind == kBool) argument.scalar = item.integer != 0;
  if (item.kind == kInteger) argument.scalar = item.integer;
  if (item.kind == kNumber) argument.scalar = item.number;
  if (item.kind == kSetting) argument.scalar = Setting{static_cast<const char*>(item.items)};
  if (item.kind == kIntegers) {
    const auto* first = static_cast<const int64_t*>(item.items);
    argument.scalar = Dims(first, first + item.count);
  }
}

nb::object Observer::object_of(observer::Call& call, int position) {
  nb::object object = nb::steal(shim_.read_object(&call, position));
  if (!object) throw Error("PyTorch does not show an argument of a collective");
  return object;
}

void bind_observer(nb::module_& m) {
  nb::class_<Observer>(m, "Observer")
      .def(nb::init<Capture&, uintptr_t, nb::object, nb::dict>(), nb::keep_alive<1, 2>())
      .def("attach", &Observer::attach)
      .def("close", &Observer::close)
      .def("has_joined", [](const Observer& self) { return self.shim().has_joined(); })
      .def("join", [](const Observer& self, bool joins) { self.shim().join(joins); })
      .def("mute", [](const Observer& self, bool mutes) { self.shim().mute(mutes); });
}

}  // namespace numprobe
