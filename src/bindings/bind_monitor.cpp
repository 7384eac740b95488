#include <nanobind/stl/map.h>

#include "bindings/bindings.h"
#include "bindings/capture.h"
#include "kernels/summarize.h"
#include "monitor/monitor.h"
#include "msprobe/commands/grad_probe.h"
#include "msprobe/commands/monitor_v2.h"
#include "msprobe/commands/trainer_monitor.h"
#include "settings/pack.h"

namespace numprobe {

namespace nb = nanobind;
using namespace nb::literals;

namespace {

// The monitor as adapters see it: it takes Python objects, from any thread.
class MonitorCapture {
 public:
  MonitorCapture(Capture& capture, const std::filesystem::path& run, const std::string& options)
      : capture_(capture) {
    MonitorOptions::from_json(options);
    capture.use(
        [&](Recorder& recorder, TensorReader&) { monitor_.emplace(recorder, run, options); });
  }

  template <typename Work>
  void use(const Work& work) {
    capture_.use([&](Recorder&, TensorReader& tensors) { work(monitor_.value(), tensors); });
  }

  [[nodiscard]] const Monitor& monitor() const { return monitor_.value(); }

  // `tensor` is the framework's, or one that measure() has read. Anything else is passed over.
  void observe(Quantity quantity, const std::string& name, nb::handle tensor, int64_t micro_step,
               int64_t traits, std::optional<double> rate) {
    use([&](Monitor& monitor, TensorReader& tensors) {
      if (!monitor.wants(quantity, name)) return;
      std::optional<Observation> one;
      if (tensors.is_tensor(tensor)) {
        one = monitor.measure(quantity, name, tensors.read(tensor));
      } else if (nb::isinstance<Observation>(tensor)) {
        one = nb::cast<Observation>(tensor);
      }
      if (!one) return;
      one->quantity = quantity;
      one->name = name;
      one->micro_step = micro_step;
      one->traits = traits;
      one->rate = rate;
      monitor.add(std::move(*one));
    });
  }

  std::optional<Observation> measure(Quantity quantity, nb::handle description) {
    std::optional<Observation> one;
    use([&](Monitor& monitor, TensorReader&) {
      Operand operand;
      operand.view = view_of_description(description);
      operand.storage = 1;
      one = monitor.measure(quantity, "", operand);
    });
    return one;
  }

  std::optional<std::pair<int64_t, int64_t>> end_step(bool is_skipped) {
    std::optional<StepRange> steps;
    use([&](Monitor& monitor, TensorReader& tensors) {
      tensors.sweep();
      steps = monitor.end_step(is_skipped);
    });
    return steps ? std::optional(std::pair(steps->first, steps->last)) : std::nullopt;
  }

  void listen(Monitor::Listener listener) { monitor_.value().listen(std::move(listener)); }

 private:
  Capture& capture_;
  std::optional<Monitor> monitor_;
};

nb::dict describe_for_pack(nb::handle description) {
  const Summary summary = summarize(view_of_description(description), *make_thread_pool(1));
  nb::dict figures;
  for (const char* name : {"max", "min", "mean", "norm"})
    figures[name] = plain_statistic(summary, name);
  figures["digest"] = "#" + std::to_string(summary.digest);
  return figures;
}

// They outlive a monitor that is replaced by one with other options.
struct TrainerFiles {
  std::shared_ptr<msprobe::TrainerFiles> files;

  // Of the running step, or of the last if that is still empty. `gradients` are measured ones.
  msprobe::TrainerFiles::Metrics metrics(
      MonitorCapture& capture, const std::map<std::string, Observation>& gradients) const {
    Observations step;
    capture.use([&](Monitor& monitor, TensorReader&) {
      step = monitor.so_far().all.empty() ? files->last_step() : monitor.so_far();
      for (const auto& [name, gradient] : gradients) {
        if (monitor.wants(Quantity::kGradient, name)) step.all.emplace_back(gradient).name = name;
      }
    });
    return files->metrics_of(step);
  }
};

void bind_msprobe_monitors(nb::module_& m) {
  using msprobe::TrainerConfig;
  nb::class_<TrainerConfig>(m, "TrainerConfig")
      .def_static("read", &TrainerConfig::read)
      .def("has", &TrainerConfig::has)
      .def("monitor_options", &TrainerConfig::monitor_options)
      .def("set", &TrainerConfig::set)
      .def_prop_rw(
          "ops", [](const TrainerConfig& self) { return self.ops; }, &TrainerConfig::set_ops)
      .def_ro("code_lines", &TrainerConfig::code_lines)
      .def_ro("feature_targets", &TrainerConfig::feature_targets)
      .def_ro("appended", &TrainerConfig::appended)
      .def_ro("warnings", &TrainerConfig::warnings);
  nb::class_<TrainerFiles>(m, "TrainerFiles")
      .def("__init__",
           [](TrainerFiles* self, const TrainerConfig& config, const std::filesystem::path& folder,
              bool has_stages, const std::string& dtypes) {
             new (self) TrainerFiles{
                 std::make_shared<msprobe::TrainerFiles>(config, folder, has_stages, dtypes)};
           })
      .def("follow",
           [](const TrainerFiles& self, MonitorCapture& monitor) {
             monitor.listen([files = self.files](const Observations& step) { files->add(step); });
           })
      .def("configure", [](const TrainerFiles& self,
                           const TrainerConfig& config) { self.files->configure(config); })
      .def("learn_names",
           [](const TrainerFiles& self, const std::vector<std::string>& names) {
             self.files->learn_names(names);
           })
      .def("hooks_of", [](const TrainerFiles& self,
                          const std::string& module) { return self.files->hooks_of(module); })
      .def(
          "add_features",
          [](const TrainerFiles& self, const std::string& hook, const std::string& module,
             std::optional<int64_t> micro_step, const msprobe::TrainerFiles::Figures& figures) {
            self.files->add_features(hook, module, micro_step, figures);
          },
          "hook"_a, "module"_a, "micro_step"_a.none(), "figures"_a)
      .def("metrics", &TrainerFiles::metrics);
  using msprobe::MonitorV2Config;
  nb::class_<MonitorV2Config>(m, "MonitorV2Config")
      .def_static("read", &MonitorV2Config::read)
      .def("monitor_options", &MonitorV2Config::monitor_options)
      .def_ro("code_lines", &MonitorV2Config::code_lines)
      .def_ro("only_lists_collectives", &MonitorV2Config::only_lists_collectives)
      .def_ro("framework", &MonitorV2Config::framework)
      .def_ro("output_dir", &MonitorV2Config::output_dir)
      .def_ro("follows_optimizer", &MonitorV2Config::follows_optimizer)
      .def_ro("warnings", &MonitorV2Config::warnings);
  m.def(
      "write_as_monitor_v2",
      [](MonitorCapture& monitor, const MonitorV2Config& config, bool has_stages,
         std::optional<int64_t> micro_steps) {
        const auto files =
            std::make_shared<msprobe::MonitorV2Files>(config, has_stages, micro_steps);
        monitor.listen([files](const Observations& step) { files->add(step); });
      },
      "monitor"_a, "config"_a, "has_stages"_a, "micro_steps"_a.none());
  m.def("grad_probe_options", &msprobe::grad_probe_options);
  m.def("write_as_grad_probe", [](MonitorCapture& monitor, DumpConfig config) {
    config.dump_path = std::filesystem::absolute(config.dump_path);
    monitor.listen([config](const Observations& step) { msprobe::write_grad_probe(config, step); });
  });
  m.def("compare_directions",
        [](const std::filesystem::path& golden, const std::filesystem::path& target,
           const std::filesystem::path& output) {
          msprobe::Similarities result = msprobe::compare_directions(golden, target, output);
          return std::pair(std::move(result.steps), std::move(result.rows));
        });
}

}  // namespace

void bind_monitor(nb::module_& m) {
  using enum Quantity;
  nb::enum_<Quantity>(m, "Quantity")
      .value("INITIAL_WEIGHT", kInitialWeight)
      .value("ACTIVATION", kActivation)
      .value("ACTIVATION_GRADIENT", kActivationGradient)
      .value("UNREDUCED_GRADIENT", kUnreducedGradient)
      .value("COMMUNICATION", kCommunication)
      .value("GRADIENT", kGradient)
      .value("MOMENT", kMoment)
      .value("WEIGHT", kWeight);
  m.attr("FROZEN") = int{kFrozen};
  m.attr("UNOPTIMIZED") = int{kUnoptimized};
  m.attr("SPLIT") = int{kSplit};
  m.attr("COMPENSATED") = int{kCompensated};
  const nb::class_<Observation> observation(m, "Observation");
  m.def("check_monitor_options", [](std::string_view json) { MonitorOptions::from_json(json); });
  nb::class_<MonitorCapture>(m, "Monitor")
      .def(nb::init<Capture&, const std::filesystem::path&, const std::string&>(),
           nb::keep_alive<1, 2>())
      .def("wants", [](const MonitorCapture& self,
                       Quantity quantity) { return self.monitor().wants(quantity); })
      .def("observe", &MonitorCapture::observe, "quantity"_a, "name"_a, "tensor"_a.none(),
           "micro_step"_a = 0, "traits"_a = 0, "rate"_a = nb::none())
      .def("measure", &MonitorCapture::measure)
      .def("end_step", &MonitorCapture::end_step)
      .def("is_between_steps",
           [](MonitorCapture& self) {
             bool is_empty = true;
             self.use(
                 [&](Monitor& monitor, TensorReader&) { is_empty = monitor.so_far().all.empty(); });
             return is_empty;
           })
      .def("pause",
           [](MonitorCapture& self, bool is_paused) {
             self.use([&](Monitor& monitor, TensorReader&) { monitor.pause(is_paused); });
           })
      .def("go_to_step",
           [](MonitorCapture& self, int64_t number) {
             self.use([&](Monitor& monitor, TensorReader&) { monitor.go_to_step(number); });
           })
      .def("flush", [](MonitorCapture& self) {
        self.use([](Monitor& monitor, TensorReader&) { monitor.flush(); });
      });
  m.def("static_members", &static_members);
  m.def("add_to_pack", &add_to_pack);
  m.def("describe_for_pack", &describe_for_pack);
  bind_msprobe_monitors(m);
}

}  // namespace numprobe
