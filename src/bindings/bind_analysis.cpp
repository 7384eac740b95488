#include "bindings/bindings.h"
#include "check/reproduction.h"
#include "cluster/cluster.h"
#include "compare/any_comparison.h"
#include "msprobe/dump/cases.h"
#include "msprobe/dump/reader.h"
#include "nan/search.h"
#include "page/page.h"
#include "record/options.h"
#include "report/exit_code.h"
#include "report/json.h"
#include "report/sheets.h"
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

using Page = std::optional<Path>;

template <typename Result>
JsonAndText report(const Result& result, const Page& page,
                   const PageParts& parts = {msprobe::reader()}) {
  if (page) write_output(*page, to_html(result, parts));
  return {to_json(result), to_text(result)};
}

// `choice` holds "steps" and "ranks" as the recording options do.
JsonAndText compare(const Path& golden, const std::optional<Path>& target,
                    const std::string& choice, const std::optional<Path>& noise,
                    const std::optional<Path>& mapping, bool exact, bool calls,
                    const std::optional<Path>& reproduce, const std::string& python,
                    const Page& page, const std::optional<Path>& csv,
                    const std::optional<Path>& xlsx, const std::optional<Path>& sequences,
                    const std::vector<std::string>& tolerated,
                    const std::vector<std::string>& imports) {
  const RecordOptions chosen = RecordOptions::from_json(choice);
  RunCompareOptions options{{chosen.steps, chosen.ranks, noise, mapping, exact,
                             calls || csv || xlsx, &check_signals, sequences},
                            msprobe::reader()};
  for (const std::string& text : tolerated) options.tolerated.push_back(Tolerated::parse(text));
  PageParts parts;
  if (page) parts.follow(options);
  AnyComparison result = compare_any(golden, target, options);
  if (reproduce) add_reproduction(msprobe::cases(), result.common(), *reproduce, python, imports);
  if (csv) write_sheet(result, *csv, SheetFile::Format::kCsv);
  if (xlsx) write_sheet(result, *xlsx, SheetFile::Format::kXlsx);
  set_listing(result, calls);
  return report(result, page, parts);
}

JsonAndText search(const Path& run, const std::string& choice, const Page& page) {
  return report(
      find_nan(msprobe::reader(), run, RecordOptions::from_json(choice).steps, &check_signals),
      page);
}

JsonAndText read_alerts(const Path& run, const std::string& choice, const Page& page) {
  const RecordOptions chosen = RecordOptions::from_json(choice);
  HealthCheck check(run, chosen.steps, chosen.ranks);
  PageParts parts;
  if (page) check.listen(std::bind_front(&PageParts::add_monitored, &parts));
  check.read_on(check.is_being_written(), &check_signals);
  return report(check.result(), page, parts);
}

JsonAndText compare_settings(const Path& golden, const Path& target) {
  return report(AnyComparison{compare_configurations(golden, target)}, {});
}

JsonAndText check_calls(const Path& run, const std::string& json, const Page& page) {
  CheckOptions options = CheckOptions::from_json(json);
  options.progress = &check_signals;
  return report(check_run(msprobe::cases(), run, options), page);
}

JsonAndText rank_calls(const Path& run, const std::string& choice, int64_t warmup) {
  const Sensitivity result =
      rank_sensitivity(run, RecordOptions::from_json(choice).steps, warmup, &check_signals);
  return {to_json(result), to_text(result)};
}

Transport transport_over(nb::handle mail) {
  return {[mail](int worker, const std::string& message) {
            const nb::gil_scoped_acquire acquired;
            mail.attr("send")(worker, nb::bytes(message.data(), message.size()));
          },
          [mail](int worker) -> std::optional<std::string> {
            const nb::gil_scoped_acquire acquired;
            const nb::object message = mail.attr("receive")(worker);
            if (message.is_none()) return std::nullopt;
            const auto bytes = nb::cast<nb::bytes>(message);
            return std::string(bytes.c_str(), bytes.size());
          }};
}

// Compares two runs, or searches one for NaN. Only worker 0 gets the JSON, the text and
// an exit code other than 0.
std::tuple<std::string, std::string, int> analyse_together(const std::vector<Path>& runs,
                                                           const std::string& choice,
                                                           const std::optional<Path>& mapping,
                                                           bool exact, const Page& page, int worker,
                                                           int workers, nb::handle mail) {
  const nb::gil_scoped_release released;
  const RecordOptions chosen = RecordOptions::from_json(choice);
  RunCompareOptions options{{chosen.steps, chosen.ranks, std::nullopt, mapping, exact},
                            msprobe::reader()};
  if (worker > 0) {
    serve_cluster(runs, options, transport_over(mail));
    return {};
  }
  Cluster cluster(runs, workers, transport_over(mail));
  if (runs.size() == 1) {
    const NanSearch result = cluster.find_nan(options.reader, chosen.steps, {});
    return {to_json(result), to_text(result), exit_code(result)};
  }
  PageParts parts;
  if (page) parts.follow(options);
  const AnyComparison result = cluster.compare(options);
  if (page) write_output(*page, to_html(result, parts));
  return {to_json(result), to_text(result), exit_code(result)};
}

}  // namespace

void bind_analysis(nb::module_& m) {
  m.def("compare", &compare, "golden"_a, "target"_a.none(), "choice"_a, "noise"_a.none(),
        "mapping"_a.none(), "exact"_a, "calls"_a, "reproduce"_a.none(), "python"_a, "page"_a.none(),
        "csv"_a.none(), "xlsx"_a.none(), "sequences"_a.none(), "tolerated"_a, "imports"_a,
        nb::call_guard<nb::gil_scoped_release>());
  m.def("check", &check_calls, "run"_a, "options"_a, "page"_a.none(),
        nb::call_guard<nb::gil_scoped_release>());
  m.def("sensitivity", &rank_calls, "run"_a, "choice"_a, "warmup"_a,
        nb::call_guard<nb::gil_scoped_release>());
  m.def("alerts", &read_alerts, "run"_a, "choice"_a, "page"_a.none(),
        nb::call_guard<nb::gil_scoped_release>());
  m.attr("RULE_FACT") = kRuleFact;
  m.def("check_operator_rule", [](std::string_view name, std::string_view json) {
    Operators(msprobe::reader().dialects).add_rule(name, json);
  });
  m.def("compare_configurations", &compare_settings);
  m.def("find_nan", &search, "run"_a, "choice"_a, "page"_a.none(),
        nb::call_guard<nb::gil_scoped_release>());
  m.def("analyse_together", &analyse_together, "runs"_a, "choice"_a, "mapping"_a.none(), "exact"_a,
        "page"_a.none(), "worker"_a, "workers"_a, "mail"_a);
}

}  // namespace numprobe
