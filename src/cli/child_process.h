#pragma once

#include <map>
#include <string>
#include <vector>

namespace numprobe {

// Runs a command with further environment variables, passes signals on to it, and returns its exit
// code as a shell would give it.
int run_child(const std::vector<std::string>& command,
              const std::map<std::string, std::string>& environment);

}  // namespace numprobe
