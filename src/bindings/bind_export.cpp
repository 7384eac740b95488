#include "bindings/bindings.h"
#include "import/stored_tensor.h"
#include "msprobe/export/dump_writer.h"

namespace numprobe {

namespace nb = nanobind;
using namespace nb::literals;

namespace {

// Follows a trace that is being written.
class LiveDump {
 public:
  LiveDump(const DumpConfig& config, const std::filesystem::path& run, int rank)
      : writer_(config), trace_(trace_path(run, rank)) {}

  void configure(const DumpConfig& config) { writer_ = DumpWriter(config); }

  // Returns a warning, or nothing.
  std::string write(int64_t step, const std::string& process) {
    trace_.catch_up();
    return writer_.write(trace_, step, process);
  }

 private:
  DumpWriter writer_;
  Trace trace_;
};

// Its memory, dtype, shape and strides.
nb::tuple read_host_tensor(const std::filesystem::path& path) {
  const StoredTensor stored = read_tensor_file(path);
  const Layout& layout = stored.view.layout;
  const auto count = static_cast<size_t>(element_count(layout.shape) == 0 ? 0 : extent(layout));
  return nb::make_tuple(nb::bytearray(stored.view.data, count * info(stored.view.dtype).bytes),
                        std::string(info(stored.view.dtype).name),
                        std::vector<int64_t>(layout.shape.begin(), layout.shape.end()),
                        std::vector<int64_t>(layout.strides.begin(), layout.strides.end()));
}

}  // namespace

void bind_export(nb::module_& m) {
  m.def("read_host_tensor", &read_host_tensor);
  nb::class_<LoadedInputs>(m, "LoadedInputs")
      .def_ro("entries", &LoadedInputs::entries)
      .def_ro("is_dumped", &LoadedInputs::is_dumped)
      .def("folder_for", &LoadedInputs::folder_for)
      .def("chooses", [](const LoadedInputs& self, int64_t step, int rank) {
        return self.steps.contains(step) && self.ranks.contains(rank);
      });
  using Config = DumpConfig;
  nb::class_<Config>(m, "DumpConfig")
      .def_static("read", &Config::read, "file"_a.none(), "overrides"_a)
      .def_ro("task", &Config::task)
      .def_ro("level", &Config::level)
      .def_ro("dump_path", &Config::dump_path)
      .def_ro("async_dump", &Config::async_dump)
      .def_ro("low_precision", &Config::low_precision)
      .def_ro("enable_dataloader", &Config::enable_dataloader)
      .def_ro("dump_enable", &Config::dump_enable)
      .def_ro("custom_op_namespaces", &Config::custom_op_namespaces)
      .def_prop_ro("load", [](const Config& self) { return self.load; })
      .def_ro("list", &Config::list)
      .def_prop_ro("names_files", &Config::names_files)
      .def("wants_files", &Config::wants_files)
      .def("lists", &Config::lists)
      .def_prop_ro("perturbation", &Config::perturbation)
      .def_prop_ro("has_crops", &Config::has_crops)
      .def_ro("request_id", &Config::request_id)
      .def_ro("fixes", &Config::fixes)
      .def_ro("perturbs_backward", &Config::perturbs_backward)
      .def_ro("inputs", &Config::inputs)
      .def_ro("outputs", &Config::outputs)
      .def_ro("summary_mode", &Config::summary_mode)
      .def_ro("kernel_statistics", &Config::kernel_statistics)
      .def_ro("on_device", &Config::on_device)
      .def_ro("most_hits", &Config::most_hits)
      .def_ro("warnings", &Config::warnings)
      .def_prop_ro("has_modules", &Config::has_modules)
      .def_prop_ro("has_apis", &Config::has_apis)
      .def_prop_ro("steps", [](const Config& self) { return self.steps.text(); })
      .def_prop_ro("ranks", [](const Config& self) { return self.ranks.text(); })
      .def("chooses", [](const Config& self, int64_t step, int rank) {
        return self.steps.contains(step) && self.ranks.contains(rank) && self.dump_enable != false;
      });
  nb::class_<LiveDump>(m, "LiveDump")
      .def(nb::init<const Config&, const std::filesystem::path&, int>(), "config"_a, "run"_a,
           "rank"_a)
      .def("configure", &LiveDump::configure, "config"_a)
      .def("write", &LiveDump::write, "step"_a, "process"_a,
           nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace numprobe
