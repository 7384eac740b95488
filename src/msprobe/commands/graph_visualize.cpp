#include "base/file.h"
#include "compare/any_comparison.h"
#include "msprobe/commands/commands.h"
#include "msprobe/commands/spelling.h"
#include "msprobe/dump/reader.h"
#include "page/page.h"

namespace numprobe::msprobe {

void draw_graph(const GraphRequest& request, const Console& console) {
  std::string page;
  if (!request.golden.empty()) {
    PageParts parts;
    RunCompareOptions options{{}, reader()};
    parts.follow(options);
    page = to_html(compare_any(request.golden, request.target, options), parts);
  } else if (request.checks_overflow) {
    page = to_html(find_nan(reader(), request.target, {}, {}), {reader()});
  } else {
    const Run run = reader().open(request.target, {});
    const Step step = run.load(std::nullopt, std::nullopt);
    page = run_to_html(run, &step);
  }
  std::filesystem::create_directories(request.output);
  const std::filesystem::path file =
      request.output / ((request.golden.empty() ? "build_" : "compare_") + time_stamp() + ".html");
  write_output(file, page);
  console.say("Wrote " + file.string());
}

}  // namespace numprobe::msprobe
