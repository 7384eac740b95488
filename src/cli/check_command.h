// The commands that look for a bad operator without a golden run.
#pragma once

#include <CLI/CLI.hpp>

#include <optional>
#include <string>

#include "check/check.h"
#include "cli/commands.h"

namespace numprobe {

struct CheckArguments {
  std::string run;
  std::string steps;
  std::string ranks;
  Outputs outputs;
  CheckOptions options;
};

struct SensitivityArguments {
  std::string run;
  std::string steps;
  int64_t warmup = 0;
  Outputs outputs;
};

CLI::App* add_check(CLI::App& app, CheckArguments& arguments);
CLI::App* add_sensitivity(CLI::App& app, SensitivityArguments& arguments);
int check_command(CheckArguments arguments);
int sensitivity_command(const SensitivityArguments& arguments);

// That of the environment in which the program is installed.
std::string python_beside_program();

}  // namespace numprobe
