#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/text_pool.h"
#include "bindings/tensor_reader.h"
#include "record/operand.h"

namespace numprobe {

// Flattens Python arguments and results: tensors, scalars, and lists, tuples, dicts and dataclasses
// of them. Other objects are left out. Nested parts are named like "cache.0.key".
class ArgumentReader {
 public:
  ArgumentReader(nanobind::handle bridge, TensorReader& tensors, TextPool& texts,
                 Recorder& recorder);

  void add(std::vector<Argument>& to, std::string_view name, nanobind::handle object,
           uint32_t index = 0) {
    add(to, name, index, object, 0);
  }

  // Adds each item of a dict under its key.
  void add_all(std::vector<Argument>& to, nanobind::handle named);

  // From now on add_all() leaves nothing out. `describe(object, name)` gives the text to record for
  // one that is neither plain nor a container, or None.
  void keep_all_with(nanobind::handle describe, bool with_requires_grad) {
    describe_ = nanobind::borrow(describe);
    requires_grad_ = with_requires_grad ? nanobind::str("requires_grad") : nanobind::object();
  }

  [[nodiscard]] std::optional<Scalar> scalar_of(nanobind::handle object) const;

 private:
  void add(std::vector<Argument>& to, std::string_view name, uint32_t index,
           nanobind::handle object, int depth);
  void add_items(std::vector<Argument>& to, std::string_view name, nanobind::handle dict,
                 int depth);
  bool add_other(std::vector<Argument>& to, std::string_view name, uint32_t index,
                 nanobind::handle object);
  std::string_view join(std::string_view name, std::string_view part);

  TensorReader& tensors_;
  TextPool& texts_;
  Recorder& recorder_;
  nanobind::tuple setting_types_;
  nanobind::object describe_;
  nanobind::object requires_grad_;
  bool keeps_all_ = false;  // While add_all() runs.
};

// The text of a str. What UTF-8 cannot hold (a path's undecodable bytes) is escaped.
std::string text_of(nanobind::handle text);

}  // namespace numprobe
