// A job's configuration as a zip archive. docs/configuration.md has its layout.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "settings/configuration.h"

namespace numprobe {

using PackMembers = std::map<std::string, std::string>;

// This process's environment and the settings in `files`. Throws Error.
PackMembers static_members(const std::vector<std::filesystem::path>& files);

// Replaces members of the same names. Several processes may do so at once. Throws Error.
void add_to_pack(const std::filesystem::path& pack, const PackMembers& members);

// A pack, a run, a script or a YAML file. Throws Error.
Configuration read_configuration(const std::filesystem::path& path);

}  // namespace numprobe
