#include "analysis/any_comparison.h"

#include "analysis/rank_comparer.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/checkpoint_comparison.h"
#include "import/open_run.h"
#include "monitor/observation.h"
#include "monitor/parting.h"
#include "settings/differences.h"

namespace numprobe {
namespace {

// A dump's folder may have tensor files in it too.
bool holds_weights(const std::filesystem::path& path) {
  return traces_in(path).empty() && is_checkpoint(path) &&
         !std::filesystem::exists(path / "dump.json");
}

// Shards are put together from all ranks, whichever are chosen.
bool needs_all_ranks(const Run& golden, const Run& target, const NumberSet& choice) {
  const std::vector<int64_t> steps = common_steps(golden, target, choice);
  return steps.empty() || is_monitored(golden) ||
         RankComparer::needs_wholes(golden, target, steps.front());
}

Comparison compare_folders(const std::filesystem::path& golden, const std::filesystem::path& target,
                           const CompareOptions& options) {
  const RunPair runs = open_to_compare(options, [&](const Extent& extent) {
    RunPair opened{open_run(golden, extent), open_run(target, extent)};
    prefer_like_with_like(opened.first, opened.second);
    return opened;
  });
  return compare_opened(runs.first, runs.second, options);
}

}  // namespace

RunPair open_to_compare(const CompareOptions& options,
                        const std::function<RunPair(const Extent&)>& open) {
  RunPair runs = open({options.steps, options.ranks});
  if (!options.ranks.text().empty() && needs_all_ranks(runs.first, runs.second, options.steps))
    runs = open({options.steps, {}});
  // The answer will then say which steps there are.
  if (!options.steps.text().empty() && common_steps(runs.first, runs.second, options.steps).empty())
    runs = open({});
  return runs;
}

Comparison compare_opened(const Run& golden, const Run& target, const CompareOptions& options) {
  if (is_monitored(golden) != is_monitored(target))
    throw Error("A monitored run can only be compared with another.");
  Comparison result = is_monitored(golden) ? compare_monitored(golden, target, options)
                                           : compare_runs(golden, target, options);
  result.golden = golden.path().string();
  result.target = target.path().string();
  add_configuration(result, golden.first(), target.first());
  return result;
}

Comparison compare_any(const std::filesystem::path& golden, const std::filesystem::path& target,
                       const CompareOptions& options) {
  for (const std::filesystem::path& path : {golden, target}) {
    if (!std::filesystem::exists(path)) throw Error(path.string() + " does not exist.");
  }
  Comparison result = holds_weights(golden) || holds_weights(target)
                          ? compare_checkpoints(golden, target, options)
                          : compare_folders(golden, target, options);
  result.lists_all = options.list_calls;
  result.golden = golden.string();
  result.target = target.string();
  return result;
}

}  // namespace numprobe
