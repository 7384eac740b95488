#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "report/terminal.h"

namespace numprobe {

// Alerts of one kind and step are one line.
std::string alert_lines(const std::vector<Alert>& alerts, size_t most_lines) {
  Sheet sheet;
  std::map<std::pair<int64_t, AlertKind>, int64_t> counts;
  for (const Alert& alert : alerts) ++counts[{alert.step, alert.kind}];
  for (const Alert& alert : alerts) {
    const auto count = counts.extract({alert.step, alert.kind});
    if (count.empty()) continue;
    if (most_lines-- == 0) {
      sheet.line(fmt::format("  and {} more; --json lists them", counts.size() + 1));
      break;
    }
    sheet.line(
        fmt::format("  step {}, rank {}: {}", alert.step, alert.rank, to_string(alert.kind)));
    sheet.row("", alert.reason + (count.mapped() > 1 ? fmt::format(" And {} more like it.",
                                                                   grouped(count.mapped() - 1))
                                                     : ""));
  }
  return sheet.text();
}

}  // namespace numprobe
