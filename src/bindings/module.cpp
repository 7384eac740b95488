#include <exception>

#include "base/error.h"
#include "bindings/bindings.h"

namespace {

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const numprobe::RunExistsError& error) {
    PyErr_SetString(PyExc_FileExistsError, error.what());
  } catch (const numprobe::Error& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  }
}

}  // namespace

NB_MODULE(_native, m) {
  // A recording that lasts until the interpreter exits is still referenced then, and is no leak.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(&translate);
  m.attr("VERSION") = NUMPROBE_VERSION;
  numprobe::bind_recording(m);
  numprobe::bind_observer(m);
  numprobe::bind_following(m);
  numprobe::bind_graphs(m);
  numprobe::bind_analysis(m);
  numprobe::bind_export(m);
  numprobe::bind_replay(m);
  numprobe::bind_monitor(m);
  numprobe::bind_msprobe(m);
  numprobe::bind_device(m);
}
