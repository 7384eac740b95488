// Options that several commands have, and how a command is tied to its arguments.
#pragma once

#include <sys/auxv.h>
#include <CLI/CLI.hpp>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/number_set.h"

namespace numprobe {

// The files that a result is wanted in.
struct Outputs {
  std::optional<std::string> json;
  std::optional<std::string> html;
};

// A command sets only those for which it has options.
struct CommonArguments {
  std::string run;
  std::string steps;
  std::string ranks;
  Outputs outputs;

  [[nodiscard]] NumberSet chosen_steps() const { return NumberSet::parse(steps, "--steps"); }
  [[nodiscard]] NumberSet chosen_ranks() const { return NumberSet::parse(ranks, "--ranks"); }
};

// Returns the arguments for the options of `command` to fill. They live as long as it does.
template <typename Arguments>
Arguments& run_when_parsed(CLI::App& command, int& code, int (*run)(const Arguments&)) {
  const auto arguments = std::make_shared<Arguments>();
  command.callback([arguments, run, &code] { code = run(*arguments); });
  return *arguments;
}

// `type` is what the help calls the value, such as FILE.
CLI::Option* add_value(CLI::App& command, const char* name, auto& value, const char* type,
                       const char* help) {
  return command.add_option(name, value, help)->type_name(type);
}

// For an option that may repeat.
inline CLI::Option* add_list(CLI::App& command, const char* name, std::vector<std::string>& list,
                             const char* type, const char* help) {
  return add_value(command, name, list, type, help)->allow_extra_args(false);
}

inline void add_patterns(CLI::App& command, auto& include, auto& exclude) {
  add_list(command, "--include", include, "PATTERN",
           "Only matching modules and operators; may repeat");
  add_list(command, "--exclude", exclude, "PATTERN",
           "Not matching modules and operators; may repeat");
}

inline constexpr const char* kJsonHelp =
    "Write the result as JSON to FILE, or to standard output for -";

inline void add_outputs(CLI::App& command, Outputs& outputs) {
  add_value(command, "--json", outputs.json, "FILE", kJsonHelp);
  add_value(command, "--html", outputs.html, "FILE", "Write a web page that opens offline to FILE");
}

inline void add_steps(CLI::App& command, auto& steps) {
  command.add_option("--steps,--step", steps, "Only these steps, such as 0,3-5");
}

inline void add_steps_and_ranks(CLI::App& command, auto& steps, auto& ranks) {
  add_steps(command, steps);
  command.add_option("--ranks,--rank", ranks, "Only these ranks");
}

// That of the environment in which the program is installed.
inline std::string python_beside_program() {
  std::error_code error;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const std::filesystem::path called = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  // A link to the program may lie in the environment, and the program elsewhere.
  for (const auto& program : {called, std::filesystem::read_symlink("/proc/self/exe", error)}) {
    if (std::filesystem::exists(program.parent_path() / "python3", error))
      return std::filesystem::absolute(program.parent_path() / "python3");
  }
  return "python3";
}

inline void add_python(CLI::App& command, std::string& python, const char* help) {
  command.add_option("--python", python, help)->default_val(python_beside_program());
}

}  // namespace numprobe
