#include <nanobind/stl/function.h>

#include <sstream>

#include "base/text.h"
#include "bindings/bindings.h"
#include "bindings/tensor_reader.h"
#include "check/case_reader.h"
#include "check/disturbance.h"
#include "check/graph_judge.h"
#include "check/operands.h"
#include "check/trial.h"
#include "check/worker_pool.h"
#include "msprobe/dump/cases.h"
#include "trace/compiled.h"

namespace numprobe {

namespace nb = nanobind;
using namespace nb::literals;

namespace {

using Described =
    std::vector<std::pair<std::string, nb::handle>>;  // Labels and TensorDescriptions.

std::vector<int64_t> list_of(const Dims& dims) { return {dims.begin(), dims.end()}; }

std::span<std::byte> memory_of(nb::bytearray& bytes) {
  return {static_cast<std::byte*>(bytes.data()), bytes.size()};
}

nb::object host_tensor(nb::handle bytes, DType dtype, const Layout& layout) {
  return nb::make_tuple(bytes, info(dtype).name, list_of(layout.shape), list_of(layout.strides));
}

// Its kind, and its value.
std::pair<const char*, nb::object> python_scalar(const Scalar& scalar) {
  if (const auto* setting = std::get_if<Setting>(&scalar))
    return {"setting", nb::cast(valid_utf8(setting->text))};
  if (const auto* text = std::get_if<std::string>(&scalar))
    return {"plain", nb::cast(valid_utf8(*text))};
  if (const auto* dims = std::get_if<Dims>(&scalar)) return {"plain", nb::cast(list_of(*dims))};
  if (const auto* flag = std::get_if<bool>(&scalar)) return {"plain", nb::cast(*flag)};
  if (const auto* integer = std::get_if<int64_t>(&scalar)) return {"plain", nb::cast(*integer)};
  const auto* number = std::get_if<double>(&scalar);
  return {"plain", number != nullptr ? nb::cast(*number) : nb::none()};
}

Results results_of(const Described& tensors) {
  Results results;
  for (const auto& [label, description] : tensors)
    results.push_back({label, view_of_description(description)});
  return results;
}

// A worker's end of a check. It holds one case at a time.
class Replayer {
 public:
  Replayer(const std::filesystem::path& run, uint64_t seed, bool with_figures)
      : run_(source_.reader.open(run, {})), seed_(seed), with_figures_(with_figures) {}

  void open(const std::string& task) {
    int rank = 0;
    int64_t number = 0;
    CallId id = 0;
    std::istringstream(task) >> rank >> number >> id;
    if (!reader_ || reader_->step().rank != rank || reader_->step().number != number)
      reader_ = source_.read(run_, rank, number);
    case_ = reader_->read(id).value();
    operands_.clear();
    result_ = {};
    task_ = task;
  }

  [[nodiscard]] const ReplayCase& current() const { return case_; }

  // Form 0 is as recorded, 1 is widened, and the others are widened and nudged.
  nb::list values(bool gradients, uint64_t form) {
    nb::list values;
    for (const CaseArgument& argument : gradients ? case_.gradients : case_.arguments) {
      const uint64_t seed = seed_ + (values.size() << 32) + (gradients ? uint64_t{1} << 31 : 0);
      auto [kind, value] = python_scalar(
          form > 1 ? nudged(argument, case_.precision(), form + values.size() * (form / 4))
                   : argument.scalar);
      if (argument.tensor)
        std::tie(kind, value) = std::pair("tensor", tensor(argument, form, seed));
      values.append(nb::make_tuple(argument.path, kind, value));
    }
    return values;
  }

  [[nodiscard]] nb::dict recorded() const {
    nb::dict results;
    for (const CaseArgument& result : case_.results) {
      if (result.tensor)
        results[nb::cast(valid_utf8(result.label()))] =
            host_tensor(nb::none(), result.tensor->dtype, result.tensor->layout);
    }
    return results;
  }

  // Returns the flaw's label and reason.
  std::optional<std::pair<std::string, std::string>> judge(const Described& first,
                                                           const Described& second,
                                                           const Described& reference,
                                                           const std::vector<Described>& moved) {
    TrialRuns runs{results_of(first), results_of(second), results_of(reference), {}};
    for (const Described& one : moved) runs.nudged.push_back(results_of(one));
    result_ = judge_trial(case_, runs, with_figures_, *workers_);
    if (!result_.flaw) return std::nullopt;
    return std::pair(result_.flaw->label, result_.flaw->reason);
  }

  // The results that the run kept together with their inputs, as host tensors.
  nb::dict kept_results() {
    nb::dict results;
    for (const CaseArgument& result : case_.results) {
      if (case_.has_kept_inputs() && result.tensor && result.tensor->is_kept())
        results[nb::cast(valid_utf8(result.label()))] = tensor(result, 0, 0);
    }
    return results;
  }

  // The tensor that a compiled region gets at this position, or its backward so far from the end.
  nb::object graph_input(bool is_gradient, size_t position) {
    const uint64_t seed = seed_ + (position << 32) + (is_gradient ? uint64_t{1} << 31 : 0);
    if (is_gradient) {
      return position < case_.gradients.size()
                 ? tensor(case_.gradients[case_.gradients.size() - 1 - position], 0, seed)
                 : nb::none();
    }
    const CaseArgument* argument = case_.argument("args." + std::to_string(position));
    return argument != nullptr && argument->tensor ? tensor(*argument, 0, seed) : nb::none();
  }

  std::pair<std::vector<Flaw>, bool> judge_compiled(const Described& results,
                                                    const Described& reference,
                                                    const std::vector<Described>& correct) {
    std::vector<Results> runs;
    runs.reserve(correct.size());
    for (const Described& one : correct) runs.push_back(results_of(one));
    GraphJudgement judgement =
        judge_graph(results_of(results), results_of(reference), runs, *workers_);
    return {std::move(judgement.flaws), judgement.is_loose};
  }

  using Node = std::tuple<std::string, std::string, std::string, uint32_t, std::string>;

  void conclude(const std::optional<Flaw>& flaw, const std::optional<Node>& node,
                bool judged_recorded) {
    result_.flaw = flaw;
    result_.judged_recorded = judged_recorded;
    if (!node) return;
    const auto& [op, module, file, line, code] = *node;
    result_.node = {op, module, {file, line, code}};
  }

  // A script holds a result against the reference rounded to its dtype, where a correct kernel has
  // almost no error left.
  [[nodiscard]] double script_limit() const {
    const double roundoff = info(case_.precision()).roundoff;
    const double correct = roundoff > info(DType::kFloat32).roundoff ? 2 * roundoff : 64 * roundoff;
    if (!result_.flaw || !result_.flaw->error) return correct;
    return result_.flaw->limit.value_or(std::min(result_.flaw->error.value() / 64, correct));
  }

  // `skipped` counts only if the recorded results could not be judged either.
  std::string outcome(const std::string& skipped, const std::string& script,
                      bool is_own_reference) {
    result_.is_own_reference = is_own_reference;
    result_.task = task_;
    result_.script = script;
    if (!result_.judged_recorded && !result_.flaw) result_.skipped = skipped;
    return result_.line();
  }

 private:
  nb::object tensor(const CaseArgument& argument, uint64_t form, uint64_t seed) {
    const CaseTensor& tensor = *argument.tensor;
    const auto [known, is_new] = operands_.try_emplace(&argument, nullptr, 0);
    if (is_new) {
      known->second.resize(bytes_of(tensor));
      fill_operand(case_, argument, seed, memory_of(known->second), *workers_);
    }
    if (form == 0) return host_tensor(known->second, tensor.dtype, tensor.layout);
    const DType wide = widest(tensor.dtype);
    nb::bytearray bytes(nullptr,
                        static_cast<size_t>(element_count(tensor.layout.shape)) * info(wide).bytes);
    const double noise = form > 1 ? KernelJudge(case_, *workers_).working_roundoff() : 0;
    widen({known->second.data(), tensor.dtype, tensor.layout}, noise, seed + (form << 48),
          memory_of(bytes), *workers_);
    return host_tensor(bytes, wide, Layout::row_major(tensor.layout.shape));
  }

  CaseSource source_ = msprobe::cases();
  Run run_;
  uint64_t seed_;
  bool with_figures_;
  std::unique_ptr<Workers> workers_ = borrow_framework_threads();
  std::unique_ptr<CaseReader> reader_;
  std::string task_;
  ReplayCase case_;
  std::map<const CaseArgument*, nb::bytearray> operands_;
  CaseResult result_;
};

class Perturbations {
 public:
  explicit Perturbations(std::string_view options) : options_(RecordOptions::from_json(options)) {}

  [[nodiscard]] const RecordOptions& options() const { return options_; }

  double change(nb::handle description) {
    const TensorView view = view_of_description(description);
    return disturb(const_cast<void*>(view.data), view.dtype, element_count(view.layout.shape),
                   options_.perturb, ++changes_ << 32);
  }

  std::map<std::string, double> measure(const std::vector<nb::handle>& plain,
                                        const std::vector<nb::handle>& rerun) {
    std::array<std::vector<TensorView>, 2> views;
    for (const nb::handle one : plain) views[0].push_back(view_of_description(one));
    for (const nb::handle one : rerun) views[1].push_back(view_of_description(one));
    const Change change = largest_change(views[0], views[1], *workers_);
    return {{"change_out", change.relative},
            {"roundoff", change.roundoff},
            {"output", static_cast<double>(change.output)}};
  }

 private:
  RecordOptions options_;
  std::unique_ptr<Workers> workers_ = borrow_framework_threads();
  uint64_t changes_ = 0;
};

}  // namespace

void bind_replay(nb::module_& m) {
  m.attr("WORKER_SOCKET") = kWorkerSocket;
  m.attr("PERTURBATION_CALL") = kPerturbationCall;
  m.attr("COMPILED_REGION") = kCompiledRegion;
  m.attr("SAVED_FOR_BACKWARD") = kSavedForBackward;
  m.attr("EAGER_GRAPH_CALL") = kEagerGraphCall;
  m.attr("COMPILED_FACT") = kCompiledFact;
  m.attr("COMPILED_VIEWS") = nb::make_tuple(kSeenAtBoundary, kSeenWithSameBits, kSeenWithOtherBits);
  m.def("narrow_down", &narrow_down, "nodes"_a, "shows"_a);
  nb::class_<Flaw>(m, "Flaw")
      .def_ro("label", &Flaw::label)
      .def_rw("reason", &Flaw::reason)
      .def_ro("error", &Flaw::error)
      .def_ro("limit", &Flaw::limit);
  nb::class_<Replayer>(m, "Replayer")
      .def(nb::init<const std::filesystem::path&, uint64_t, bool>(), "run"_a, "seed"_a,
           "with_figures"_a)
      .def("open", &Replayer::open, "task"_a)
      .def_prop_ro("name", [](const Replayer& self) { return valid_utf8(self.current().name); })
      .def_prop_ro("entry",
                   [](const Replayer& self) { return valid_utf8(self.current().place.entry); })
      .def_prop_ro(
          "source",
          [](const Replayer& self) { return valid_utf8(self.current().place.source.brief()); })
      .def_prop_ro("graph", [](const Replayer& self) { return valid_utf8(self.current().graph); })
      .def_prop_ro("module",
                   [](const Replayer& self) { return valid_utf8(self.current().place.module); })
      .def_prop_ro(
          "is_backward",
          [](const Replayer& self) { return self.current().place.phase == Phase::kBackward; })
      .def_prop_ro("script_limit", &Replayer::script_limit)
      .def_prop_ro("kernel_roundoffs",
                   [](const Replayer& self) {
                     return std::pair(self.current().kernels.matmul,
                                      std::max(self.current().kernels.convolution,
                                               self.current().kernels.recurrent));
                   })
      .def("values", &Replayer::values, "gradients"_a, "form"_a)
      .def("recorded", &Replayer::recorded)
      .def("judge", &Replayer::judge, "first"_a, "second"_a, "reference"_a, "nudged"_a)
      .def("kept_results", &Replayer::kept_results)
      .def("graph_input", &Replayer::graph_input, "is_gradient"_a, "position"_a)
      .def("judge_compiled", &Replayer::judge_compiled, "results"_a, "reference"_a, "correct"_a)
      .def("conclude", &Replayer::conclude, "flaw"_a.none(), "node"_a.none(), "judged_recorded"_a)
      .def("outcome", &Replayer::outcome, "skipped"_a, "script"_a, "is_own_reference"_a);
  nb::class_<Perturbations>(m, "Perturbations")
      .def(nb::init<std::string_view>(), "options"_a)
      .def_prop_ro("kind",
                   [](const Perturbations& self) { return to_string(self.options().perturb); })
      .def_prop_ro("fixes", [](const Perturbations& self) { return self.options().fix; })
      .def("change", &Perturbations::change, "tensor"_a)
      .def("measure", &Perturbations::measure, "plain"_a, "rerun"_a);
}

}  // namespace numprobe
