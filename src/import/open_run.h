#pragma once

#include <filesystem>
#include <memory>

#include "trace/run.h"

namespace numprobe {

class DumpShelf;

// Opens numprobe's own run, or what another tool dumped. Throws Error if `path` is neither.
Run open_run(const std::filesystem::path& path, const Extent& extent = {},
             const std::shared_ptr<DumpShelf>& shelf = {});

// Against a dump of msprobe's, a run that has such files beside its traces is read from those.
void prefer_like_with_like(Run& golden, Run& target);

}  // namespace numprobe
