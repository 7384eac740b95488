#pragma once

#include <nanobind/nanobind.h>

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "bindings/capture.h"
#include "observer/interface.h"

namespace numprobe {

// Records the operators that the shim reports (python/numprobe/torch/observer).
class Observer {
 public:
  // `define(name, overload)` gives an OperatorSpec or None, a function that rewrites the arguments
  // or None, and whether the operator only rearranges. `owners` names parameters by their ids.
  Observer(Capture& capture, uintptr_t shim, nanobind::object define, nanobind::dict owners);
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  ~Observer() { close(); }

  // False if the shim serves another observer.
  bool attach();
  void close();
  [[nodiscard]] const observer::Shim& shim() const { return shim_; }

 private:
  struct Definition {
    nanobind::object owner;
    const OperatorSpec* spec = nullptr;
    nanobind::object translate;
    bool rearranges = false;
  };

  struct OpenCall {
    Ticket ticket;
    std::vector<Argument> inputs;
    std::vector<Argument> outputs;
    std::vector<nanobind::object> objects;  // Those that the arguments refer to.
  };

  template <typename Work>
  void safely(const Work& work) noexcept;
  const Definition& definition_of(const char* name, const char* overload);
  void begin(observer::Call& call);
  void end(observer::Call& call);
  void enter_node(const observer::Node& node);
  void read(observer::Call& call, int position, std::string_view name, std::vector<Argument>& to);
  void add(const observer::Item& item, std::string_view name, std::vector<Argument>& to,
           OpenCall& open);
  nanobind::object object_of(observer::Call& call, int position);

  Capture& capture_;
  const observer::Shim& shim_;
  nanobind::object define_;
  nanobind::dict owners_;
  bool is_attached_ = false;
  std::map<std::pair<std::string, std::string>, Definition> definitions_;
  std::deque<OpenCall> calls_;  // Used again and again, so that a call allocates nothing.
  std::vector<OpenCall*> unused_;
};

}  // namespace numprobe
