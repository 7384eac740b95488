// numprobe's own verdict on two dumps, for the Result column.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "analysis/comparison.h"
#include "msprobe/rows.h"

namespace numprobe::msprobe {

// The names of a golden and a target entry.
using EntryPairs = std::set<std::pair<std::string, std::string>>;

// Adds the pairs whose names differ.
void add_entry_pairs(const Rows& rows, EntryPairs& pairs);

// If the engine cannot use the dumps, the verdict is
// kIncomparable and the summary says why.
Comparison judge(const std::filesystem::path& golden, const std::filesystem::path& target,
                 CompareOptions options, const EntryPairs& pairs);

}  // namespace numprobe::msprobe
