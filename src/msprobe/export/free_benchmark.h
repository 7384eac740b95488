#pragma once

#include <filesystem>
#include <vector>

#include "check/sensitivity.h"
#include "msprobe/export/entries.h"

namespace numprobe {

// Writes a row for each chosen API with an operator that is past its threshold, and no file if
// there is none.
void write_free_benchmark(const std::filesystem::path& path, const Step& step,
                          const std::vector<Reaction>& reactions, const StepEntries& all,
                          const std::vector<const Entry*>& chosen, const DumpConfig& config,
                          bool is_mindspore);

}  // namespace numprobe
