#pragma once

#include <filesystem>

#include "trace/run.h"

namespace numprobe {

// Opens numprobe's own run, or what another tool dumped. Throws Error if `path` is neither.
Run open_run(const std::filesystem::path& path);

}  // namespace numprobe
