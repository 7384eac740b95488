// Shows the engine the operators that a dispatch mode would see, without being one.
//
// RecordFunction reports every entry into the dispatcher: above autograd and autocast, and nested
// ones too. The callbacks choose among them. This is C++17, for PyTorch's older headers.
#include "interface.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/tensor_memoryformats.h>

#include <atomic>
#include <cstring>
#include <deque>
#include <exception>
#include <map>
#include <optional>
#include <typeinfo>
#include <unordered_map>

// Its header would double the time to compile.
namespace torch::jit {
TORCH_PYTHON_API pybind11::object toPyObject(c10::IValue ivalue);  // NOLINT(*-naming)
}

namespace numprobe::observer {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using c10::IValue;
namespace py = pybind11;

// Above these the operator is called again, with the tensors that its kernel gets.
constexpr DispatchKeySet kTransforms({DispatchKey::FuncTorchDynamicLayerFrontMode,
                                      DispatchKey::FuncTorchDynamicLayerBackMode,
                                      DispatchKey::FuncTorchGradWrapper,
                                      DispatchKey::FuncTorchBatched, DispatchKey::Batched,
                                      DispatchKey::Functionalize});
constexpr DispatchKeySet kIndirect =
    kTransforms | DispatchKeySet({DispatchKey::Python, DispatchKey::Conjugate,
                                  DispatchKey::Negative, DispatchKey::ZeroTensor});

// PyTorch hands it on to the threads that carry out a collective.
c10::DebugInfoKind collective_mark() { return c10::DebugInfoKind::TEST_INFO_2; }

struct Opened final : at::ObserverContext {};

struct Operator {
  c10::OperatorName name;
  c10::OperatorHandle handle;
  bool is_aten = false;
  bool is_composite = false;
  uint64_t defined_for = 0;  // The attachment that the next three belong to.
  const void* definition = nullptr;
  bool rearranges = false;
  bool is_collective = false;
};

struct Frame : Call {
  const Operator* op = nullptr;
  uint64_t attachment = 0;
  // Its autograd kernel may call others before it: to save a copy of an input, or in a hook.
  bool shows_autograd = false;
  bool has_inner = false;
  int exceptions = 0;
  int64_t first_sequence = 0;
  c10::SmallVector<IValue, 8> arguments;
  const std::vector<IValue>* results = nullptr;
  std::optional<c10::DebugInfoGuard> in_collective;
};

struct Thread {
  std::deque<Frame> frames;  // The first `depth` are open.
  size_t depth = 0;
  bool is_in_engine = false;
  bool is_muted = false;
  at::CallbackHandle callback = 0;
  std::unordered_map<const char*, Operator> operators;
  std::string text;
};

// RecordFunction's callbacks are plain functions, and so can have no other state.
// NOLINTBEGIN(*-non-const-global-variables, *-throwing-static-*)
thread_local Thread own_thread;
Engine engine{};
std::atomic<uint64_t> attachment{0};  // Odd while there is an engine.
// NOLINTEND(*-non-const-global-variables, *-throwing-static-*)

class InEngine {
 public:
  explicit InEngine(Thread& thread) : thread_(thread), lock_(PyGILState_Ensure()) {
    thread.is_in_engine = true;
    Py_XINCREF(owner_ = engine.owner);
  }
  InEngine(const InEngine&) = delete;
  InEngine& operator=(const InEngine&) = delete;
  ~InEngine() {
    Py_XDECREF(owner_);
    thread_.is_in_engine = false;
    PyGILState_Release(lock_);
  }

 private:
  Thread& thread_;
  PyGILState_STATE lock_;
  PyObject* owner_;
};

// Null for a mark that is no operator.
Operator* operator_of(Thread& thread, const at::RecordFunction& function) {
  // Each overload has its own copy of the name. Only ATen's are never registered anew.
  const auto found = thread.operators.find(function.name());
  Operator* known = found != thread.operators.end() ? &found->second : nullptr;
  if (known != nullptr && known->is_aten) return known;
  const auto name = function.operator_name();
  const auto handle = name ? c10::Dispatcher::singleton().findSchema(*name) : std::nullopt;
  if (!name || !handle) return nullptr;
  if (known != nullptr && known->handle == *handle && known->name == *name) return known;
  Operator op{*name, *handle};
  op.is_aten = name->name.rfind("aten::", 0) == 0;
  op.is_composite =
      handle->hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd) &&
      !handle->hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd) &&
      !handle->hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional);
  return &thread.operators.insert_or_assign(function.name(), std::move(op)).first->second;
}

template <typename Visit>
void for_each_tensor(c10::ArrayRef<const IValue> values, const Visit& visit) {
  for (const IValue& value : values) {
    if (value.isTensor()) visit(value.toTensor());
    if (!value.isList()) continue;
    for (const IValue& item : value.toListRef()) {
      if (item.isTensor()) visit(item.toTensor());
    }
  }
}

// Such a tensor waits for its collective, and then calls the operator again.
bool awaits_collective(Thread& thread, c10::ArrayRef<const IValue> arguments) {
  const InEngine lock(thread);
  bool awaits = false;
  for_each_tensor(arguments, [&](const at::Tensor& tensor) {
    awaits = awaits ||
             (tensor.key_set().has(DispatchKey::Python) &&
              std::strcmp(Py_TYPE(py::cast(tensor).ptr())->tp_name, "AsyncCollectiveTensor") == 0);
  });
  return awaits;
}

// Whether the call computes nothing itself, so that those inside it are the ones to record.
bool only_calls_others(const Operator& op, DispatchKeySet keys) {
  const auto has_kernel = [&](DispatchKeySet among) {
    return op.handle.hasKernelForDispatchKey((keys & among).highestPriorityTypeId());
  };
  constexpr DispatchKeySet kBackends(DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect);
  constexpr DispatchKeySet kNested({DispatchKey::NestedTensor});
  if (keys.has_any(kTransforms)) return true;
  if (keys.has_any(c10::autocast_dispatch_keyset) && has_kernel(c10::autocast_dispatch_keyset))
    return true;
  if (keys.has_any(kNested) &&
      op.handle.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutogradNestedTensor))
    return true;
  return op.is_composite && !has_kernel(kBackends);
}

bool is_tracing() {
  using Modes = c10::impl::TorchDispatchModeTLS;
  using Key = c10::impl::TorchDispatchModeKey;
  return Modes::any_modes_set() && (Modes::get_mode(Key::FAKE) || Modes::get_mode(Key::PROXY));
}

Node current_node() {
  const auto held = torch::autograd::get_current_node();
  const torch::autograd::Node* node = held.get();
  if (node == nullptr) return {};
  const auto* accumulator = dynamic_cast<const torch::autograd::AccumulateGrad*>(node);
  return {node, static_cast<int64_t>(node->sequence_nr()),
          accumulator != nullptr ? &accumulator->variable : nullptr,
          std::strcmp(typeid(*node).name(), "N5torch8autograd6PyNodeE") == 0};
}

void begin_call(Thread& thread, Frame& frame, Operator& op, c10::ArrayRef<const IValue> arguments) {
  frame.attachment = attachment;
  if (op.defined_for != frame.attachment) {
    const InEngine lock(thread);
    if (engine.self == nullptr) return;
    bool is_known = false;
    op.definition = engine.define(engine.self, op.name.name.c_str(), op.name.overload_name.c_str(),
                                  &op.rearranges, &op.is_collective, &is_known);
    if (is_known) op.defined_for = frame.attachment;
  }
  if (op.definition == nullptr) return;
  frame.node = current_node();
  frame.grad_enabled = c10::GradMode::is_enabled();
  // As in dispatch.py: the views in built-in backward formulas mirror those of the forward pass.
  if (op.rearranges && frame.node.handle != nullptr && !frame.node.is_custom &&
      !frame.grad_enabled && !arguments[0].toTensor().key_set().has(DispatchKey::Python))
    return;
  if (op.is_collective)
    frame.in_collective.emplace(collective_mark(), std::make_shared<c10::DebugInfoBase>());
  frame.op = &op;
  frame.definition = op.definition;
  frame.exceptions = std::uncaught_exceptions();
  frame.first_sequence = static_cast<int64_t>(at::sequence_number::peek());
  const InEngine lock(thread);
  frame.arguments.assign(arguments.begin(), arguments.end());
  if (frame.attachment == attachment) engine.begin(engine.self, &frame);
  if (frame.state == nullptr) frame.arguments.clear();
}

std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& function) {
  Thread& thread = own_thread;
  Frame* outer = thread.depth > 0 ? &thread.frames[thread.depth - 1] : nullptr;
  if (thread.is_in_engine || thread.is_muted || (outer != nullptr && !outer->shows_autograd))
    return nullptr;
  const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
  const bool is_below_autograd = local.excluded_.has(DispatchKey::AutogradFunctionality);
  if ((outer != nullptr && is_below_autograd) || local.excluded_.has(DispatchKey::Python) ||
      attachment % 2 == 0)
    return nullptr;
  Operator* op = operator_of(thread, function);
  if (op == nullptr) return nullptr;
  const c10::ArrayRef<const IValue> arguments = function.inputs();
  DispatchKeySet given;
  for_each_tensor(arguments, [&](const at::Tensor& tensor) { given = given | tensor.key_set(); });
  if (only_calls_others(*op, (given | local.included_) - local.excluded_) ||
      (given.has(DispatchKey::Python) && awaits_collective(thread, arguments)))
    return nullptr;

  if (thread.depth == thread.frames.size()) thread.frames.emplace_back();
  Frame& frame = thread.frames[thread.depth++];
  frame.state = nullptr;
  frame.has_inner = false;
  frame.shows_autograd =
      op->is_aten && !is_below_autograd && given.has(DispatchKey::AutogradFunctionality);
  auto opened = std::make_unique<Opened>();
  if (!is_tracing() && c10::ThreadLocalDebugInfo::get(collective_mark()) == nullptr)
    begin_call(thread, frame, *op, arguments);
  if (outer != nullptr && frame.state != nullptr) outer->has_inner = true;
  return opened;
}

void on_end(const at::RecordFunction& function, at::ObserverContext* opened) {
  if (opened == nullptr) return;
  Thread& thread = own_thread;
  Frame& frame = thread.frames[--thread.depth];
  frame.in_collective.reset();
  if (frame.state == nullptr) return;
  const auto next = static_cast<int64_t>(at::sequence_number::peek());
  frame.sequence = frame.has_inner ? std::min(frame.first_sequence, next - 1) : next - 1;
  frame.failed = std::uncaught_exceptions() > frame.exceptions;
  frame.results = &function.outputs();
  const InEngine lock(thread);
  if (frame.attachment == attachment) engine.end(engine.self, &frame);
  frame.arguments.clear();
}

Tensor describe(const at::Tensor& tensor) {
  Tensor description{};
  description.handle = &tensor;
  const c10::TensorImpl& own = *tensor.unsafeGetTensorImpl();
  const DispatchKeySet keys = own.key_set();
  if (!keys.has(DispatchKey::Dense) || keys.has_any(kIndirect) || own.is_meta() ||
      !own.has_storage())
    return description;
  c10::StorageImpl& storage = *own.unsafe_storage().unsafeGetStorageImpl();
  const c10::IntArrayRef shape = own.sizes();
  const c10::IntArrayRef strides = own.strides();
  int64_t last = own.storage_offset();
  for (size_t axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * strides[axis];
  // Sharded training frees a storage under its tensors, which keep their shapes.
  if (own.numel() > 0 && static_cast<size_t>(last + 1) * own.itemsize() > storage.nbytes())
    return description;
  const c10::Device device = own.device();
  return {&tensor,
          device.is_cpu() ? Place::kHost : Place::kDevice,
          static_cast<uint8_t>(tensor.scalar_type()),
          static_cast<uint16_t>(static_cast<unsigned>(device.type()) << 8U |
                                static_cast<uint8_t>(device.index())),
          shape.size(),
          shape.data(),
          strides.data(),
          own.data(),
          &storage};
}

// For a dtype, a layout or a memory format, which the dispatcher passes as a bare number.
PyObject* setting_of(c10::TypeKind kind, int64_t number) {
  if (kind == c10::TypeKind::ScalarTypeType)
    return reinterpret_cast<PyObject*>(torch::getTHPDtype(static_cast<at::ScalarType>(number)));
  if (kind == c10::TypeKind::LayoutType)
    return reinterpret_cast<PyObject*>(torch::getTHPLayout(static_cast<at::Layout>(number)));
  if (kind != c10::TypeKind::MemoryFormatType) return nullptr;
  return py::handle(torch::utils::getTHPMemoryFormat(static_cast<at::MemoryFormat>(number))).ptr();
}

// The settings live as long as PyTorch.
const char* text_of(PyObject* setting) {
  static std::map<PyObject*, std::string> texts;
  std::string& text = texts[setting];
  if (text.empty()) text = py::str(py::handle(setting));
  return text.c_str();
}

class Reader {
 public:
  Reader(Sink sink, void* context) : sink_(sink), context_(context) {}

  void read_argument(const IValue& value, const c10::Argument& declared) const {
    c10::TypeKind kind = declared.real_type()->kind();
    if (value.isInt() && kind == c10::TypeKind::OptionalType)
      kind = declared.real_type()->containedType(0)->kind();
    PyObject* setting = value.isInt() ? setting_of(kind, value.toInt()) : nullptr;
    if (setting == nullptr) return read(value, 0);
    const auto& fallback = declared.default_value();
    if (fallback && *fallback == value) return;
    send(Item::Kind::kSetting, 0, [&](Item& item) { item.items = text_of(setting); });
  }

  void read(const IValue& value, uint32_t index) const {
    using Kind = Item::Kind;
    if (value.isNone() || (value.isTensor() && !value.toTensor().defined())) return;
    if (value.isTensor() && !value.toTensor().unsafeGetTensorImpl()->is_wrapped_number()) {
      send(Kind::kTensor, index, [&](Item& item) { item.tensor = describe(value.toTensor()); });
    } else if (value.isTensor() && value.toTensor().scalar_type() == at::kDouble) {
      read(*static_cast<const double*>(value.toTensor().const_data_ptr()), index);
    } else if (value.isBool()) {
      send(Kind::kBool, index, [&](Item& item) { item.integer = value.toBool() ? 1 : 0; });
    } else if (value.isInt()) {
      send(Kind::kInteger, index, [&](Item& item) { item.integer = value.toInt(); });
    } else if (value.isDouble()) {
      send(Kind::kNumber, index, [&](Item& item) { item.number = value.toDouble(); });
    } else if (value.isIntList()) {
      const at::DimVector integers = value.toDimVector();
      send(Kind::kIntegers, index, [&](Item& item) {
        item.items = integers.data();
        item.count = integers.size();
      });
    } else if (index == 0 && value.isList() && holds_tensors(value.toListRef())) {
      for (const IValue& one : value.toListRef()) read(one, ++index);
    } else {
      const py::object object = torch::jit::toPyObject(value);
      send(Kind::kObject, index, [&](Item& item) { item.items = object.ptr(); });
    }
  }

 private:
  static bool holds_tensors(c10::ArrayRef<IValue> list) {
    return std::any_of(list.begin(), list.end(), [](const IValue& one) { return one.isTensor(); });
  }

  template <typename Fill>
  void send(Item::Kind kind, uint32_t index, const Fill& fill) const {
    Item item{};
    item.kind = kind;
    item.index = index;
    fill(item);
    sink_(context_, &item);
  }

  Sink sink_;
  void* context_;
};

template <typename Work>
auto or_nothing(const Work& work) noexcept -> decltype(work()) {
  try {
    return work();
  } catch (...) {
    return {};
  }
}

bool read(Call* call, int position, Sink sink, void* context) {
  const Frame& frame = *static_cast<Frame*>(call);
  const Reader reader(sink, context);
  return or_nothing([&] {
    if (position != kResults) {
      const auto at = static_cast<size_t>(position);
      if (at >= frame.arguments.size()) return false;
      reader.read_argument(frame.arguments[at], frame.op->handle.schema().arguments()[at]);
      return true;
    }
    uint32_t index = 0;
    for (const IValue& result : *frame.results)
      reader.read(result, frame.results->size() > 1 ? ++index : 0);
    return true;
  });
}

PyObject* read_object(Call* call, int position) {
  const Frame& frame = *static_cast<Frame*>(call);
  return or_nothing([&] {
    const IValue value = position != kResults         ? frame.arguments[position]
                         : frame.results->size() == 1 ? frame.results->front()
                                                      : c10::ivalue::Tuple::create(*frame.results);
    return torch::jit::toPyObject(value).release().ptr();
  });
}

bool attach(const Engine* given) {
  if (engine.self != nullptr) return false;
  engine = *given;
  ++attachment;
  return true;
}

void detach() {
  engine = {};
  ++attachment;
}

// A backward thread has the callback of the thread that started the pass.
bool has_joined() { return own_thread.callback != 0 || torch::autograd::get_current_node(); }

void join(bool joins) {
  at::CallbackHandle& callback = own_thread.callback;
  if (joins && !has_joined()) {
    callback = at::addThreadLocalCallback(at::RecordFunctionCallback(&on_start, &on_end)
                                              .needsInputs(true)
                                              .needsOutputs(true)
                                              .scopes({at::RecordScope::FUNCTION}));
  } else if (!joins && callback != 0) {
    at::removeCallback(std::exchange(callback, 0));
  }
}

using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;

void hold_storage(void* storage) {
  using Strong = c10::intrusive_ptr<c10::StorageImpl>;
  WeakStorage(Strong::reclaim_copy(static_cast<c10::StorageImpl*>(storage))).release();
}

bool release_storage(void* storage, bool only_if_freed) {
  WeakStorage weak = WeakStorage::reclaim(static_cast<c10::StorageImpl*>(storage));
  if (!only_if_freed || weak.expired()) return true;
  weak.release();
  return false;
}

constexpr Shim kShim{
    &attach,
    &detach,
    &join,
    &has_joined,
    [](bool mutes) { own_thread.is_muted = mutes; },
    &read,
    &read_object,
    [](const void* tensor) {
      return or_nothing([&] { return THPVariable_Wrap(*static_cast<const at::Tensor*>(tensor)); });
    },
    [](PyObject* tensor, Tensor* description) {
      *description = or_nothing([&] { return describe(THPVariable_Unpack(tensor)); });
    },
    [](uint8_t dtype) {
      return or_nothing([&] { return text_of(setting_of(c10::TypeKind::ScalarTypeType, dtype)); });
    },
    [](const void* node) {
      return (own_thread.text = static_cast<const torch::autograd::Node*>(node)->name()).c_str();
    },
    &hold_storage,
    &release_storage};

}  // namespace
}  // namespace numprobe::observer

extern "C" __attribute__((visibility("default"))) const void* numprobe_shim() {
  return &numprobe::observer::kShim;
}
