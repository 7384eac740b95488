#include "bindings/argument_reader.h"

#include <memory>
#include <string>

#include "bindings/frozen_tensor.h"

namespace numprobe {

namespace nb = nanobind;

namespace {

constexpr int kMaxNesting = 8;
constexpr size_t kMaxArguments = size_t{1} << 16;

std::optional<int64_t> integer_of(PyObject* object) {
  if (!PyLong_Check(object) || PyBool_Check(object)) return std::nullopt;
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  return overflow == 0 ? std::optional(value) : std::nullopt;
}

bool is_sequence(PyObject* object) { return PyList_Check(object) || PyTuple_Check(object); }

bool is_dataclass(nb::handle object) { return nb::hasattr(object.type(), "__dataclass_fields__"); }

std::span<PyObject*> items_of(PyObject* sequence) {
  return {PySequence_Fast_ITEMS(sequence), static_cast<size_t>(PySequence_Fast_GET_SIZE(sequence))};
}

std::optional<Scalar> integers_of(PyObject* sequence) {
  Dims integers;
  for (PyObject* item : items_of(sequence)) {
    const auto integer = integer_of(item);
    if (!integer || integers.size() == kMaxArguments) return std::nullopt;
    integers.push_back(*integer);
  }
  return integers;
}

}  // namespace

std::string text_of(nb::handle text) {
  const auto bytes =
      nb::steal<nb::bytes>(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "backslashreplace"));
  if (!bytes) throw nb::python_error();
  return {bytes.c_str(), bytes.size()};
}

ArgumentReader::ArgumentReader(nb::handle bridge, TensorReader& tensors, TextPool& texts,
                               Recorder& recorder)
    : tensors_(tensors),
      texts_(texts),
      recorder_(recorder),
      setting_types_(bridge.attr("setting_types")) {}

std::optional<Scalar> ArgumentReader::scalar_of(nb::handle object) const {
  PyObject* raw = object.ptr();
  if (PyBool_Check(raw)) return raw == Py_True;
  if (const auto integer = integer_of(raw)) return *integer;
  if (PyFloat_Check(raw)) return PyFloat_AS_DOUBLE(raw);
  if (is_sequence(raw)) return integers_of(raw);
  if (PyUnicode_Check(raw)) return text_of(object);
  if (PyLong_Check(raw) || PyComplex_Check(raw)) return text_of(nb::str(object));
  for (const nb::handle type : setting_types_) {
    if (type.is(object.type())) return Setting{text_of(nb::str(object))};
  }
  return std::nullopt;
}

std::string_view ArgumentReader::join(std::string_view name, std::string_view part) {
  return texts_.keep(name.empty() ? std::string(part) : std::string(name).append(".").append(part));
}

void ArgumentReader::add_all(std::vector<Argument>& to, nb::handle named) {
  const std::unique_ptr<bool, void (*)(bool*)> reset(&keeps_all_,
                                                     [](bool* flag) { *flag = false; });
  keeps_all_ = describe_.is_valid();
  add_items(to, "", named, 0);
}

// Returns false for what add() reads anyway.
bool ArgumentReader::add_other(std::vector<Argument>& to, std::string_view name, uint32_t index,
                               nb::handle object) {
  PyObject* raw = object.ptr();
  if (PyLong_Check(raw) || PyFloat_CheckExact(raw) || PyUnicode_Check(raw) || PyList_Check(raw) ||
      PyTuple_CheckExact(raw) || (PyDict_Check(raw) && PyDict_Size(raw) > 0) ||
      nb::isinstance<FrozenTensor>(object)) {
    return false;
  }
  const nb::object text =
      object.is_none() ? nb::none() : describe_(object, nb::str(name.data(), name.size()));
  if (text.is_none() && (PyTuple_Check(raw) || is_dataclass(object))) return false;
  to.push_back({name, index, std::nullopt, text.is_none() ? Scalar() : Setting{text_of(text)}});
  return true;
}

void ArgumentReader::add_items(std::vector<Argument>& to, std::string_view name, nb::handle dict,
                               int depth) {
  for (const auto [key, item] : nb::borrow<nb::dict>(dict)) {
    if (item.is_none() && !keeps_all_) continue;
    const bool is_plain =
        name.empty() && PyUnicode_Check(key.ptr()) && PyUnicode_IS_COMPACT_ASCII(key.ptr());
    add(to, is_plain ? texts_.keep(PyUnicode_AsUTF8(key.ptr())) : join(name, text_of(nb::str(key))),
        0, item, depth + 1);
  }
}

void ArgumentReader::add(std::vector<Argument>& to, std::string_view name, uint32_t index,
                         nb::handle object, int depth) {
  if (object.is_none() && !keeps_all_) return;
  if (depth > kMaxNesting || to.size() >= kMaxArguments) {
    recorder_.add_gap("arguments nested too deep or too many", name);
    return;
  }
  if (tensors_.is_tensor(object)) {
    to.push_back({name, index, tensors_.read(object), {}});
    if (keeps_all_ && requires_grad_)
      to.back().requires_grad = object.attr(requires_grad_).ptr() == Py_True;
    return;
  }
  if (keeps_all_ && add_other(to, name, index, object)) return;
  if (std::optional<Scalar> scalar = scalar_of(object)) {
    to.push_back({name, index, std::nullopt, std::move(*scalar)});
    return;
  }
  if (nb::isinstance<FrozenTensor>(object)) {
    to.push_back({name, index, nb::cast<const FrozenTensor&>(object).operand(), {}});
    return;
  }
  if (index > 0) name = join(name, std::to_string(index - 1));
  if (is_sequence(object.ptr())) {
    // Reading a tensor may run Python code, during which another thread could change a list.
    const nb::tuple items(object);
    uint32_t position = 0;
    for (const nb::handle item : items) add(to, name, ++position, item, depth + 1);
  } else if (PyDict_Check(object.ptr()) && !(keeps_all_ && is_dataclass(object))) {
    add_items(to, name, object, depth);
  } else if (is_dataclass(object)) {
    add_items(to, name, nb::getattr(object, "__dict__", nb::dict()), depth);
  }
}

}  // namespace numprobe
