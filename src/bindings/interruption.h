// Ctrl-C and SystemExit are the user's, and must outlive code that turns every failure into a gap.
#pragma once

#include <nanobind/nanobind.h>

#include <stdexcept>

namespace numprobe {

// Has the interpreter raise the exception at its next instruction.
inline void raise_later(const nanobind::python_error& error) {
  const auto raise = [](void* exception) {
    const auto held = nanobind::steal(static_cast<PyObject*>(exception));
    PyErr_SetObject(held.type().ptr(), held.ptr());
    return -1;
  };
  Py_AddPendingCall(raise, error.value().inc_ref().ptr());
}

// For Python code that the recorder calls back.
template <typename... Arguments>
nanobind::object call_back(nanobind::handle function, const Arguments&... arguments) {
  try {
    return function(arguments...);
  } catch (const nanobind::python_error& error) {
    if (error.matches(PyExc_Exception)) throw;
    raise_later(error);
    throw std::runtime_error("the program was interrupted");
  }
}

}  // namespace numprobe
