#include "import/open_run.h"

#include "import/kernels/kernel_dump.h"

namespace numprobe {

Run open_run(const std::filesystem::path& path) {
  if (!traces_in(path).empty()) return Run(path);
  if (std::optional<Run> run = open_kernel_dump(path)) return std::move(*run);
  return Run(path);
}

}  // namespace numprobe
