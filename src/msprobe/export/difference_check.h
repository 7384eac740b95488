#pragma once

#include <filesystem>
#include <vector>

#include "msprobe/export/entries.h"

namespace numprobe {

// The entries whose tensor inputs have the checksums of those in the dump at `bench`, and an output
// has not. Throws Error if that dump lacks the step.
std::vector<const Entry*> differing_from_bench(const std::vector<const Entry*>& entries,
                                               const Step& step,
                                               const std::filesystem::path& bench);

}  // namespace numprobe
