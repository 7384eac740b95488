#pragma once

#include "graph/reader.h"

namespace numprobe {

// Reads numprobe's traces and MindSpore's kernel dumps. A new framework's dialect is added here.
Reader standard_reader();

}  // namespace numprobe
