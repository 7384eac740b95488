#pragma once

#include <memory>
#include <string>
#include <vector>

#include "msprobe/commands/mappings.h"
#include "msprobe/dump/dump_file.h"

namespace numprobe::msprobe {

// The same step and rank of the two runs.
struct DumpPair {
  std::shared_ptr<const MsprobeDump> held_golden;
  std::shared_ptr<const MsprobeDump> held_target;
  const MsprobeDump& golden = *held_golden;
  const MsprobeDump& target = *held_target;
};

// "Functional.linear" or "Module.blocks.0.fc.Linear".
std::string callee_of(const EntryName& name);

// For each entry of the target, its golden partner or null.
std::vector<const DumpEntry*> match_entries(const DumpPair& dumps, const Mappings& mappings);

}  // namespace numprobe::msprobe
