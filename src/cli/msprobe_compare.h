// The flags of `numprobe msprobe compare`.
#pragma once

#include <CLI/CLI.hpp>

#include <string>

#include "msprobe/commands/commands.h"

namespace numprobe {

struct MsprobeCompareFlags {
  std::string target;
  std::string golden;
  std::string input;
  std::string output = "./output";
  std::string mode = "auto";
  std::string steps;
  std::string ranks;
  std::string api_mapping;
  std::string cell_mapping;
  std::string data_mapping;
  std::string layer_mapping;
};

CLI::App* add_msprobe_compare(CLI::App& app, MsprobeCompareFlags& flags);

// Reads the files that the flags name. Throws Error.
msprobe::CompareRequest request_from(const CLI::App& command, const MsprobeCompareFlags& flags,
                                     bool names_framework);

}  // namespace numprobe
