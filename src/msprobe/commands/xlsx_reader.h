#pragma once

#include <filesystem>
#include <vector>

#include "base/csv.h"

namespace numprobe::msprobe {

// The rows of all sheets that are not empty, as text; a bool is "True" or "False". Throws Error,
// which names the file.
std::vector<CsvRow> read_xlsx(const std::filesystem::path& path);

}  // namespace numprobe::msprobe
