#pragma once

#include <map>
#include <string>
#include <vector>

#include "msprobe/commands/mappings.h"
#include "msprobe/dump/dump_file.h"

namespace numprobe::msprobe {

// For each entry, its place in the model and its direction as one text, with children renamed as
// `layers` says. An API is a child of the module that calls it, which construct.json tells.
std::vector<std::string> layer_scopes(const MsprobeDump& dump,
                                      const std::map<std::string, Renames>& layers);

}  // namespace numprobe::msprobe
