#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace numprobe {

using CsvRow = std::vector<std::string>;

// The rows that are not empty, without spaces around their cells. Throws Error.
std::vector<CsvRow> read_csv(const std::filesystem::path& path);

}  // namespace numprobe
