#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include "bindings/argument_reader.h"
#include "bindings/frozen_tensor.h"
#include "bindings/operator_spec.h"
#include "bindings/stack_reader.h"
#include "bindings/tensor_reader.h"
#include "record/recorder.h"
#include "settings/configuration.h"

namespace numprobe {

// The recorder as adapters see it: it takes Python objects, from any thread.
class Capture {
 public:
  using ParameterTuple = std::tuple<std::string, Access, nanobind::object>;

  Capture(const std::filesystem::path& run, const std::string& options, int rank, int world_size,
          nanobind::handle bridge);

  [[nodiscard]] const Recorder& recorder() const { return recorder_; }

  OperatorSpec define_operator(const std::string& name, CallKind kind, uint16_t flags, bool awaits,
                               bool returns_arguments,
                               const std::vector<ParameterTuple>& parameters, size_t most_results);

  // Calls `function(*args, **kwargs)` and records it, with `shown` in place of `args`. If `ticket`
  // is given it receives the call's, and the call's backward is to be recorded as one call.
  // A call to be perturbed goes to `function.perturbed(ticket, args, kwargs)`.
  nanobind::object run_operator(const OperatorSpec& spec, nanobind::handle function,
                                nanobind::handle args, nanobind::handle kwargs,
                                nanobind::handle shown, AutogradState autograd,
                                Ticket* ticket = nullptr);

  // Records the whole backward of `start.forward`: it made `results` from `gradients`.
  void add_derivative(CallStart start, nanobind::handle gradients, nanobind::handle results);

  // `inputs` and `outputs` are dicts. `source` is None, a code object and a line, or for what a
  // graph's metadata names a list of SourceFrames.
  Ticket begin(CallStart start, nanobind::handle inputs, nanobind::handle source);
  void end(const Ticket& ticket, nanobind::handle outputs, nanobind::handle inputs, bool failed,
           bool written, bool exposed);

  // After a custom function: `tensors` is a dict of its "args" and its "out".
  void reread(CallStart start, nanobind::handle tensors);

  Ticket snapshot(CallStart start, nanobind::handle values);

  // `description` is the TensorDescription of a contiguous host tensor.
  FrozenTensor freeze(nanobind::handle description, bool whole);

  bool is_in_node(uint64_t key);
  void enter_node(uint64_t key, int64_t sequence, const Ticket* forward, CallStart start);

  void keep_all_arguments(nanobind::handle describe, bool with_requires_grad) {
    arguments_.keep_all_with(describe, with_requires_grad);
  }

  // Lends the recorder to other work, whose failure is a gap.
  void use(const std::function<void(Recorder&, TensorReader&)>& work);

  // The arguments in a dict, for use inside use().
  std::vector<Argument> read(nanobind::handle named) {
    std::vector<Argument> arguments;
    arguments_.add_all(arguments, named);
    return arguments;
  }

  // A setting keeps the value that it had first.
  void add_settings(const std::string& section, const Settings& settings);

  void next_step();
  void go_to_step(int64_t number);
  void pause(bool is_paused);
  void add_fact(nanobind::handle key, nanobind::handle value);
  void add_gap(nanobind::handle what, nanobind::handle example);
  void close(bool interrupted);
  void abandon();

 private:
  friend class Observer;

  template <typename Work>
  void exclusively(const Work& work);
  void keep_texts(CallStart& start);
  CallStart start_of(const OperatorSpec& spec);
  std::vector<Argument> operator_inputs(const OperatorSpec& spec, nanobind::handle args,
                                        nanobind::handle kwargs);
  std::vector<Argument> operator_outputs(const OperatorSpec& spec, nanobind::handle args,
                                         nanobind::handle kwargs, nanobind::handle result);

  TextPool texts_;
  Recorder recorder_;
  TensorReader tensors_;
  ArgumentReader arguments_;
  StackReader stacks_;
  nanobind::object is_grad_enabled_;
  std::set<std::string> settings_;
  std::mutex mutex_;
  std::atomic<std::thread::id> owner_;
  bool abandoned_ = false;
};

// The interpreter lock alone is not enough, as the bridge's Python code may let go of it. Work that
// the bridge itself causes, such as a copy to the host, is not recorded.
template <typename Work>
void Capture::exclusively(const Work& work) {
  if (abandoned_ || owner_ == std::this_thread::get_id()) return;
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock.owns_lock()) {
    const nanobind::gil_scoped_release released;
    lock.lock();
  }
  owner_ = std::this_thread::get_id();
  try {
    work();
  } catch (nanobind::python_error& error) {
    if (!error.matches(PyExc_Exception)) {  // Ctrl-C and SystemExit are the user's.
      owner_ = std::thread::id();
      throw;
    }
    recorder_.add_gap(kCallsNotRecorded, text_of(nanobind::repr(error.value())));
  } catch (const std::exception& error) {
    recorder_.add_gap(kCallsNotRecorded, error.what());
  }
  owner_ = std::thread::id();
}

}  // namespace numprobe
