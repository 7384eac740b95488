#include "bindings/bindings.h"
#include "bindings/capture.h"
#include "dialects/standard_reader.h"
#include "follow/follower.h"
#include "trace/following.h"

namespace numprobe {

namespace nb = nanobind;
using namespace nb::literals;

namespace {

using Names = std::pair<std::string, std::string>;  // A module's path and class.
using Scope = Follower::Scope;

std::vector<LiveTensor> read_live(Capture& capture, Recorder& recorder, nb::handle named) {
  std::vector<LiveTensor> tensors;
  for (const Argument& argument : capture.read(named)) {
    if (!argument.tensor) continue;
    const Operand& operand = *argument.tensor;
    Value value;
    value.dtype = operand.view.dtype;
    value.layout = Layout::row_major(operand.view.layout.shape);
    value.shard = operand.shard;
    if (operand.has_memory())
      value.summary =
          std::make_shared<Summary>(recorder.summarize(operand.host_view(), operand.shard));
    tensors.push_back({argument.name, argument.index, std::move(value), operand.storage});
  }
  return tensors;
}

// Calls `work` with the tensors in a dict. Its failure is a gap, and gives `result` as it is.
template <typename Result, typename Work>
Result with_tensors(Follower& follower, Capture& capture, nb::handle named, Result result,
                    const Work& work) {
  capture.use([&](Recorder& recorder, TensorReader&) {
    follower.go_to_step(recorder.step(), std::bind_front(&Recorder::add_gap, &recorder));
    result = work(read_live(capture, recorder, named));
  });
  return result;
}

// `tensors` has one for each of `state`: whether it is a parameter, its module, and its name.
Follower::Replacements meet(Follower& follower, Capture& capture, const std::vector<Names>& modules,
                            const std::vector<std::tuple<bool, std::string, std::string>>& state,
                            nb::handle tensors) {
  return with_tensors(follower, capture, tensors, Follower::Replacements(), [&](auto live) {
    std::vector<LiveModule> live_modules;
    live_modules.reserve(modules.size());
    for (const auto& [path, type] : modules) live_modules.push_back({path, type});
    std::vector<LiveState> live_state;
    live_state.reserve(state.size());
    for (const auto& [is_parameter, module, name] : state) {
      live_state.push_back({is_parameter ? CallKind::kParameter : CallKind::kBuffer, module, name,
                            live.at(live_state.size())});
    }
    return follower.meet(live_modules, live_state);
  });
}

std::pair<Scope, Follower::Replacements> enter(Follower& follower, Capture& capture, Scope outer,
                                               const Names& module, nb::handle inputs,
                                               bool is_recomputed) {
  return with_tensors(
      follower, capture, inputs, std::pair(outer, Follower::Replacements()), [&](auto live) {
        return follower.enter(outer, {module.first, module.second}, live, is_recomputed);
      });
}

auto leave(Follower& follower, Capture& capture, Scope scope, const Names& module,
           nb::handle results) {
  return with_tensors(
      follower, capture, results, std::pair<Follower::Replacements, std::vector<std::string>>(),
      [&](auto live) { return follower.leave(scope, {module.first, module.second}, live); });
}

Follower::Replacements result_gradient(Follower& follower, Capture& capture, Scope scope,
                                       const std::string& label, nb::handle gradient) {
  return with_tensors(follower, capture, gradient, Follower::Replacements(), [&](auto live) {
    return follower.result_gradient(scope, label, live.at(0));
  });
}

Follower::Replacements parameter(Follower& follower, Capture& capture, CallKind kind,
                                 const std::string& name, nb::handle tensors) {
  return with_tensors(follower, capture, tensors, Follower::Replacements(),
                      [&](auto live) { return follower.parameter(kind, name, live); });
}

Follower::Replacements draw(Follower& follower, Capture& capture, Scope scope,
                            std::string_view name, nb::handle drawn, bool is_recomputed) {
  return with_tensors(follower, capture, drawn, Follower::Replacements(), [&](auto live) {
    return follower.draw(scope, name, live.at(0), is_recomputed);
  });
}

std::vector<int64_t> sizes_in(const Dims& dims) { return {dims.begin(), dims.end()}; }

void bind_replacement(nb::module_& m) {
  nb::class_<Replacement>(m, "Replacement")
      .def_ro("label", &Replacement::label)
      .def_ro("factor", &Replacement::factor)
      .def_ro("needs_copy", &Replacement::needs_copy)
      .def_ro("has_masks", &Replacement::has_masks)
      .def_prop_ro("dtype", [](const Replacement& self) { return info(self.golden.dtype).name; })
      .def_prop_ro("shape",
                   [](const Replacement& self) { return sizes_in(self.golden.layout.shape); })
      .def_prop_ro("strides",
                   [](const Replacement& self) { return sizes_in(self.golden.layout.strides); })
      .def_prop_ro("memory",
                   [](const Replacement& self) {
                     return std::pair(reinterpret_cast<uintptr_t>(self.golden.data),
                                      static_cast<size_t>(extent(self.golden.layout)) *
                                          info(self.golden.dtype).bytes);
                   })
      .def_prop_ro("arguments", [](const Replacement& self) {
        return std::map<std::string_view, int64_t>{
            {kGoldenValue, self.value}, {kGoldenDigest, static_cast<int64_t>(self.digest)}};
      });
}

}  // namespace

void bind_following(nb::module_& m) {
  m.attr("FOLLOWED_INPUT") = kFollowedInput;
  m.attr("FOLLOWED_RESULT") = kFollowedResult;
  m.attr("FOLLOWED_GRADIENT") = kFollowedGradient;
  m.attr("FOLLOWED_STATE") = kFollowedState;
  m.attr("RESULT_GRADIENT") = kResultGradient;
  bind_replacement(m);
  nb::class_<Follower>(m, "Follower")
      .def("__init__",
           [](Follower* self, const std::filesystem::path& run, std::string_view options, int rank,
              int world_size) {
             new (self) Follower(RecordOptions::from_json(options), run, {rank, world_size},
                                 standard_reader().dialects);
           })
      .def("check_model",
           [](const Follower& self, const std::vector<int64_t>& sizes) { self.check_model(sizes); })
      .def("facts", &Follower::facts)
      .def("meet", &meet)
      .def("enter", &enter)
      .def("leave", &leave)
      .def("result_gradient", &result_gradient)
      .def("parameter", &parameter)
      .def("draw", &draw);
}

}  // namespace numprobe
