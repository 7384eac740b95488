#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "trace/run.h"

namespace numprobe {

class DumpShelf;

// Nothing if `path` is no dump of msprobe's, nor a step, a rank or a dump.json of one.
std::optional<Run> open_msprobe_dump(const std::filesystem::path& path,
                                     std::shared_ptr<DumpShelf> shelf = {});

}  // namespace numprobe
