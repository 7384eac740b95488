#include "analysis/any_comparison.h"
#include "import/open_run.h"
#include "msprobe/commands.h"
#include "msprobe/spelling.h"
#include "page/page.h"
#include "trace/file.h"

namespace numprobe::msprobe {

void draw_graph(const GraphRequest& request, const Console& console) {
  std::string page;
  if (!request.golden.empty()) {
    PageParts parts;
    CompareOptions options;
    parts.follow(options);
    page = to_html(compare_any(request.golden, request.target, options), parts);
  } else if (request.checks_overflow) {
    page = to_html(find_nan(request.target, {}, {}), {});
  } else {
    const Run run = open_run(request.target);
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
