#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "analysis/any_comparison.h"
#include "analysis/nan/search.h"
#include "bindings/bindings.h"
#include "record/options.h"
#include "replay/reproduction.h"
#include "report/json.h"
#include "report/terminal.h"
#include "settings/differences.h"

namespace numprobe {

namespace nb = nanobind;
using namespace nb::literals;

namespace {

using Path = std::filesystem::path;
using JsonAndText = std::pair<std::string, std::string>;

// Lets Ctrl-C stop a long analysis.
void check_signals(double /*done*/) {
  const nb::gil_scoped_acquire acquired;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

// `choice` holds "steps" and "ranks" as the recording options do.
JsonAndText compare(const Path& golden, const std::optional<Path>& target,
                    const std::string& choice, const std::optional<Path>& noise,
                    const std::optional<Path>& mapping, bool exact, bool calls,
                    const std::optional<Path>& reproduce, const std::string& python) {
  const RecordOptions chosen = RecordOptions::from_json(choice);
  const CompareOptions options{chosen.steps, chosen.ranks, noise,         mapping,
                               exact,        calls,        &check_signals};
  Comparison result =
      target ? compare_any(golden, *target, options) : compare_replicas(golden, options);
  if (reproduce) add_reproduction(result, *reproduce, python);
  return {to_json(result), to_text(result)};
}

JsonAndText search(const Path& run, const std::string& choice) {
  const NanSearch result = find_nan(run, RecordOptions::from_json(choice).steps, &check_signals);
  return {to_json(result), to_text(result)};
}

JsonAndText read_alerts(const Path& run, const std::string& choice) {
  const RecordOptions chosen = RecordOptions::from_json(choice);
  HealthCheck check(run, chosen.steps, chosen.ranks);
  check.read_on(check.is_being_written(), &check_signals);
  const Health result = check.result();
  return {to_json(result), to_text(result)};
}

JsonAndText compare_settings(const Path& golden, const Path& target) {
  const Comparison result = compare_configurations(golden, target);
  return {to_json(result), to_text(result)};
}

JsonAndText check_calls(const Path& run, const std::string& json) {
  CheckOptions options = CheckOptions::from_json(json);
  options.progress = &check_signals;
  const CheckReport result = check_run(run, options);
  return {to_json(result), to_text(result)};
}

JsonAndText rank_calls(const Path& run, const std::string& choice, int64_t warmup) {
  const Sensitivity result =
      rank_sensitivity(run, RecordOptions::from_json(choice).steps, warmup, &check_signals);
  return {to_json(result), to_text(result)};
}

}  // namespace

void bind_analysis(nb::module_& m) {
  m.def("compare", &compare, "golden"_a, "target"_a.none(), "choice"_a, "noise"_a.none(),
        "mapping"_a.none(), "exact"_a, "calls"_a, "reproduce"_a.none(), "python"_a,
        nb::call_guard<nb::gil_scoped_release>());
  m.def("check", &check_calls, "run"_a, "options"_a, nb::call_guard<nb::gil_scoped_release>());
  m.def("sensitivity", &rank_calls, "run"_a, "choice"_a, "warmup"_a,
        nb::call_guard<nb::gil_scoped_release>());
  m.def("alerts", &read_alerts, nb::call_guard<nb::gil_scoped_release>());
  m.def("compare_configurations", &compare_settings);
  m.def("find_nan", &search, "run"_a, "choice"_a, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace numprobe
