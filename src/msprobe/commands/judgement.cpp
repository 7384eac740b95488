#include "msprobe/commands/judgement.h"

#include "base/error.h"

namespace numprobe::msprobe {
namespace {

RunComparison judge(const std::filesystem::path& golden, const std::filesystem::path& target,
                    const RunCompareOptions& options) {
  try {
    return compare_runs(golden, target, options);
  } catch (const Error& error) {
    RunComparison failed;
    failed.summary = error.what();
    return failed;
  }
}

}  // namespace

void add_entry_pairs(const Rows& rows, EntryPairs& pairs) {
  for (const Row& row : rows.all) {
    if (row.golden_entry != nullptr && row.golden_entry->full_name != row.entry->full_name) {
      pairs.emplace(row.golden_entry->full_name, row.entry->full_name);
    }
  }
}

PendingComparison::PendingComparison(std::filesystem::path golden, std::filesystem::path target,
                                     RunCompareOptions options)
    : comparison_(std::async(std::launch::async, judge, std::move(golden), std::move(target),
                             std::move(options))) {}

bool PendingComparison::is_ready() const {
  return comparison_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

const Finding* PendingComparison::culprit(const std::string& entry, const DumpLocation* where,
                                          bool is_far_off) const {
  const Finding* repeated = nullptr;
  for (const Finding& finding : comparison().culprits) {
    const Place& place = finding.place;
    if (place.entry != entry) continue;
    if (where == nullptr || (place.rank == where->rank && place.step == where->step))
      return &finding;
    if (finding.repeats > 0 && is_far_off) repeated = &finding;
  }
  return repeated;
}

}  // namespace numprobe::msprobe
