#pragma once

#include <filesystem>
#include <optional>

#include "trace/run.h"

namespace numprobe {

// MindSpore's dump of kernels as a run; nothing if `path` holds no such dump.
std::optional<Run> open_kernel_dump(const std::filesystem::path& path);

}  // namespace numprobe
