// Drives the recorder as an adapter does, with real tensors and real arithmetic.
#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "record/recorder.h"
#include "samples.h"

namespace numprobe {

class TinyProgram {
 public:
  struct Tensor {
    float* data;
    uint64_t storage;
    Layout layout;
  };

  explicit TinyProgram(const std::filesystem::path& run, std::string_view options = "{}",
                       Process process = {})
      : recorder(run, RecordOptions::from_json(options), process,
                 [this](const std::string& text) { warnings.push_back(text); }) {}

  Tensor tensor(std::vector<float> values, Dims shape = {}) {
    if (shape.empty()) shape = {std::ssize(values)};
    return {memory_.emplace_back(std::move(values)).data(), memory_.size(),
            Layout::row_major(shape)};
  }

  static Argument argument(std::string_view name, const Tensor& tensor, bool written = false) {
    return {name,
            0,
            Operand{{tensor.data, DType::kFloat32, tensor.layout}, tensor.storage, {}, {}},
            {},
            written};
  }

  // Records a call around `work`, which returns its result.
  Tensor call(CallKind kind, std::string_view name, std::vector<Argument> inputs,
              const std::function<Tensor()>& work, uint16_t flags = 0, bool written = false) {
    CallStart start;
    start.kind = kind;
    start.name = kind == CallKind::kModule ? "Block" : name;
    if (kind == CallKind::kModule) start.module = name;
    start.flags = flags;
    const Ticket ticket = recorder.begin(start, inputs);
    Tensor result = work();
    std::vector<Argument> outputs{argument("out", result, written)};
    recorder.end(ticket, outputs, inputs);
    return result;
  }

  Tensor module(std::string_view path, const Tensor& x, const std::function<Tensor()>& work) {
    return call(CallKind::kModule, path, {argument("x", x)}, work);
  }

  // An elementwise operator on a contiguous tensor, with an optional scalar argument.
  Tensor map(std::string_view name, const Tensor& x, const std::function<float(float)>& function,
             Scalar other = {}) {
    std::vector<Argument> inputs{argument("self", x)};
    if (other != Scalar{}) inputs.push_back({"other", 0, std::nullopt, std::move(other)});
    return call(CallKind::kOperator, name, std::move(inputs), [&] {
      std::vector<float> values(x.data, x.data + element_count(x.layout.shape));
      for (float& value : values) value = function(value);
      return tensor(std::move(values), x.layout.shape);
    });
  }

  Tensor times(const Tensor& x, float factor) {
    return map("aten.mul", x, [=](float value) { return value * factor; }, double{factor});
  }

  Tensor view(const Tensor& x, Layout layout, int64_t offset = 0) {
    return call(
        CallKind::kOperator, "aten.as_strided", {argument("self", x)},
        [&] { return Tensor{x.data + offset, x.storage, layout}; }, kView);
  }

  void fill(const Tensor& x, float value) {
    call(
        CallKind::kOperator, "aten.fill_", {},
        [&] {
          std::fill_n(x.data, element_count(x.layout.shape), value);
          return x;
        },
        0, true);
  }

  std::vector<std::string> warnings;
  Recorder recorder;

 private:
  std::deque<std::vector<float>> memory_;
};

}  // namespace numprobe
