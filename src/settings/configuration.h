// What decides a job's numbers, apart from its code.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "trace/trace.h"

namespace numprobe {

using Settings = std::map<std::string, std::string>;
// By section: package, device, flag, seed, environment, argument, optimizer; and in a pack weight,
// batch and random.
using Configuration = std::map<std::string, Settings>;

Configuration configuration_of(const Trace& trace);

// Whether it is on the list of variables that bear on numbers. No other is ever stored.
bool is_numerical_variable(std::string_view name);
Settings numerical_environment();

// The value, unless its key or its form suggests a credential.
std::string without_secrets(std::string_view key, std::string value);

// The options among a command's words: `--key value`, `--key=value`, `--flag` and `key=value`.
Settings options_in(std::span<const std::string> words);

// The arguments and variables of the training commands in a shell script. Nothing is executed.
// Throws Error past the limits.
Configuration read_shell_script(std::string_view text);

// A shell script, or a YAML or JSON file. Throws Error.
Configuration read_settings_file(const std::filesystem::path& path);

}  // namespace numprobe
