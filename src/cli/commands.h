// The program's commands.
#pragma once

#include <CLI/CLI.hpp>

#include <string>
#include <vector>

#include "msprobe/commands/commands.h"
#include "report/exit_code.h"

namespace numprobe {

// Each adds its command. That runs during parsing, and leaves its exit code in `code` or throws
// Error.
void add_run(CLI::App& app, int& code);
void add_compare(CLI::App& app, int& code);
void add_nan(CLI::App& app, int& code);
void add_check(CLI::App& app, int& code);
void add_sensitivity(CLI::App& app, int& code);
void add_monitor(CLI::App& app, int& code);
void add_config(CLI::App& app, int& code);
void add_show(CLI::App& app, int& code);
void add_map(CLI::App& app, int& code);
void add_export(CLI::App& app, int& code);

// Has Python write a pack, as only it knows its packages. Returns its exit code.
int pack_configuration(const std::string& python, const std::string& output,
                       const std::vector<std::string>& files);

void add_msprobe_compare(CLI::App& app, const msprobe::Console& console);

void add_msprobe_tools(CLI::App& app, const msprobe::Console& console, int& code);

// Of those of these flags that were given.
void warn_of_unused(const CLI::App& command, const msprobe::Console& console,
                    std::initializer_list<const char*> flags, std::string_view reason);

// Parses the words after `msprobe` itself.
int msprobe_command(std::vector<std::string> words);

}  // namespace numprobe
