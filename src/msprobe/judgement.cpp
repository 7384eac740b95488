#include "msprobe/judgement.h"

#include "trace/error.h"

namespace numprobe::msprobe {

void add_entry_pairs(const Rows& rows, EntryPairs& pairs) {
  for (const Row& row : rows.all) {
    if (row.golden_entry != nullptr && row.golden_entry->full_name != row.entry->full_name) {
      pairs.emplace(row.golden_entry->full_name, row.entry->full_name);
    }
  }
}

Comparison judge(const std::filesystem::path& golden, const std::filesystem::path& target,
                 CompareOptions options, const EntryPairs& pairs) {
  options.entry_pairs.assign(pairs.begin(), pairs.end());
  try {
    return compare_runs(golden, target, options);
  } catch (const Error& error) {
    Comparison failed;
    failed.summary = error.what();
    return failed;
  }
}

}  // namespace numprobe::msprobe
