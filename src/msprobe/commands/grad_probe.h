// The files of msprobe's task grad_probe. These throw Error.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "monitor/observation.h"
#include "msprobe/export/dump_config.h"

namespace numprobe::msprobe {

// For a monitor, as JSON.
std::string grad_probe_options(const DumpConfig& config);

void write_grad_probe(const DumpConfig& config, const Observations& step);

struct Similarities {
  std::vector<int64_t> steps;
  std::vector<std::pair<std::string, std::vector<double>>> rows;  // The last is "summary".
};

// Compares the directions in two ranks' folders, and writes similarities.csv.
Similarities compare_directions(const std::filesystem::path& golden,
                                const std::filesystem::path& target,
                                const std::filesystem::path& output);

}  // namespace numprobe::msprobe
