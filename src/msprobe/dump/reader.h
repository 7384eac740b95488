#pragma once

#include "graph/reader.h"

namespace numprobe {
class DumpCache;
}

namespace numprobe::msprobe {

// Reads msprobe's dumps (or a step, a rank or a dump.json of one), and all that the standard reader
// does. `cache` is for a caller that reads the same dumps.
Reader reader(std::shared_ptr<DumpCache> cache = {});

}  // namespace numprobe::msprobe
