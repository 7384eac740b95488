#pragma once

#include <string>
#include <vector>

#include "msprobe/commands/entry_matching.h"

namespace numprobe::msprobe {

// One value of the target, and its golden partner or nulls.
struct Row {
  const DumpEntry* entry = nullptr;
  const DumpLeaf* leaf = nullptr;
  const DumpEntry* golden_entry = nullptr;
  const DumpLeaf* golden = nullptr;
};

struct Rows {
  std::vector<Row> all;                   // In the target's order; in an entry, outputs come last.
  std::vector<std::string> unused_names;  // Lines of the data mapping that fit nothing.
};

Rows match_rows(const DumpPair& dumps, const Mappings& mappings);

}  // namespace numprobe::msprobe
