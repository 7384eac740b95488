#pragma once

#include <functional>

namespace numprobe {

// Told how much of the work is done, from 0 to 1. It may throw to stop the work.
using Progress = std::function<void(double)>;

}  // namespace numprobe
