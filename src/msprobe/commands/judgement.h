// numprobe's own verdict on two dumps, for the Result column.
#pragma once

#include <filesystem>
#include <future>
#include <set>
#include <string>
#include <utility>

#include "judge/run_comparison.h"
#include "msprobe/commands/rows.h"
#include "msprobe/dump/dump_tree.h"

namespace numprobe::msprobe {

// The names of a golden and a target entry.
using EntryPairs = std::set<std::pair<std::string, std::string>>;

// Adds the pairs whose names differ.
void add_entry_pairs(const Rows& rows, EntryPairs& pairs);

// The engine works on it in a thread of its own, while the caller measures the rows.
class PendingComparison {
 public:
  PendingComparison(std::filesystem::path golden, std::filesystem::path target,
                    RunCompareOptions options);

  [[nodiscard]] bool is_ready() const;
  // Waits. If the engine cannot use the dumps, the verdict is kIncomparable.
  [[nodiscard]] const RunComparison& comparison() const { return comparison_.get(); }

  // Waits. Null if the entry is not blamed. Give `where` if the judgement covers several files: the
  // engine names a repeated finding once, so elsewhere it holds if the entry `is_far_off` there
  // too.
  [[nodiscard]] const Finding* culprit(const std::string& entry, const DumpLocation* where,
                                       bool is_far_off) const;

 private:
  std::shared_future<RunComparison> comparison_;
};

}  // namespace numprobe::msprobe
