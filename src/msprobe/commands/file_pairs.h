#pragma once

#include <string>
#include <vector>

#include "msprobe/commands/commands.h"
#include "msprobe/dump/dump_tree.h"

namespace numprobe::msprobe {

struct FilePair {
  DumpLocation golden;
  DumpLocation target;
  std::string suffix;  // For the name of its result, such as "_rank3".
};

// Like find_msprobe_dumps, but throws Error if there are none.
std::vector<DumpLocation> dumps_at(const std::filesystem::path& path);

// By step, then by rank. Throws Error if nothing pairs.
std::vector<FilePair> pair_files(const CompareRequest& request, const Console& console);

}  // namespace numprobe::msprobe
