// `numprobe monitor` and `numprobe config`.
#pragma once

#include <CLI/CLI.hpp>

#include <string>
#include <vector>

namespace numprobe {

// Each adds its command, which leaves its exit code in `code` when it has run.
void add_monitor(CLI::App& app, int& code);
void add_config(CLI::App& app, int& code);

// Has Python write a pack, as only it knows its packages. Returns its exit code.
int pack_configuration(const std::string& python, const std::string& output,
                       const std::vector<std::string>& files);

}  // namespace numprobe
