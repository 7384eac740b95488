#include "import/open_run.h"

#include "import/kernels/kernel_dump.h"
#include "import/msprobe/dump_run.h"

namespace numprobe {

Run open_run(const std::filesystem::path& path, const Extent& extent,
             const std::shared_ptr<DumpShelf>& shelf) {
  if (!traces_in(path).empty()) return Run(path, extent);
  if (std::optional<Run> run = open_msprobe_dump(path, shelf)) return std::move(*run);
  if (std::optional<Run> run = open_kernel_dump(path)) return std::move(*run);
  return Run(path, extent);
}

void prefer_like_with_like(Run& golden, Run& target) {
  if (golden.first().fact("source") == target.first().fact("source")) return;
  for (Run* run : {&golden, &target}) {
    if (!run->first().fact("source").empty()) continue;
    if (std::optional<Run> dump = open_msprobe_dump(run->path())) *run = std::move(*dump);
  }
}

}  // namespace numprobe
