#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "cluster/cluster.h"
#include "msprobe/dump/reader.h"
#include "page/page.h"
#include "record/options.h"
#include "report/exit_code.h"
#include "report/json.h"
#include "report/terminal.h"

namespace numprobe {

namespace nb = nanobind;
using namespace nb::literals;

namespace {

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
std::tuple<std::string, std::string, int> analyse_together(
    const std::vector<std::filesystem::path>& runs, const std::string& choice,
    const std::optional<std::filesystem::path>& mapping, bool exact,
    const std::optional<std::filesystem::path>& page, int worker, int workers, nb::handle mail) {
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

void bind_cluster(nb::module_& m) {
  m.def("analyse_together", &analyse_together, "runs"_a, "choice"_a, "mapping"_a.none(), "exact"_a,
        "page"_a.none(), "worker"_a, "workers"_a, "mail"_a);
}

}  // namespace numprobe
