#include "compare/any_comparison.h"

#include "checkpoint/checkpoint.h"
#include "judge/rank_comparer.h"
#include "monitor/observation.h"

namespace numprobe {
namespace {

// Shards are put together from all ranks, whichever are chosen.
bool needs_all_ranks(const Run& golden, const Run& target, const NumberSet& choice) {
  const std::vector<int64_t> steps = common_steps(golden, target, choice);
  return steps.empty() || is_monitored(golden) ||
         RankComparer::needs_wholes(golden, target, steps.front());
}

}  // namespace

AnyComparison compare_opened(const std::function<RunPair(const Extent&)>& open,
                             const RunCompareOptions& options) {
  RunPair runs = open({options.steps, options.ranks});
  const Run& golden = runs.first;
  const Run& target = runs.second;
  if (!options.ranks.text().empty() && needs_all_ranks(golden, target, options.steps))
    runs = open({options.steps, {}});
  // The answer will then say which steps there are.
  if (!options.steps.text().empty() && common_steps(golden, target, options.steps).empty())
    runs = open({});
  if (!options.tolerated.empty() && is_monitored(golden))
    throw Error("tolerate is for recordings, and these are monitored runs.");
  if (is_monitored(golden) != is_monitored(target))
    throw Error("A monitored run can only be compared with another.");
  const auto completed = [&](auto result) -> AnyComparison {
    result.golden = golden.path().string();
    result.target = target.path().string();
    result.configuration =
        settings_that_differ(golden.first(), target.first(), result, !is_monitored(golden));
    return {std::move(result)};
  };
  return is_monitored(golden) ? completed(compare_trainings(golden, target, options))
                              : completed(compare_runs(golden, target, options));
}

AnyComparison compare_any(const std::filesystem::path& golden,
                          const std::optional<std::filesystem::path>& target,
                          const RunCompareOptions& options) {
  if (!target) return {compare_replicas(golden, options)};
  const Reader& reader = options.reader;
  bool holds_weights = false;
  for (const std::filesystem::path& path : {golden, *target}) {
    if (!std::filesystem::exists(path)) throw Error(path.string() + " does not exist.");
    holds_weights = holds_weights || (!reader.is_run(path) && is_checkpoint(path));
  }
  if (holds_weights && !options.tolerated.empty())
    throw Error("tolerate is for recordings, and these are checkpoints.");
  const auto open = [&](const Extent& extent) {
    RunPair runs{reader.open(golden, extent), reader.open(*target, extent)};
    reader.prefer_same_format(runs.first, runs.second);
    return runs;
  };
  AnyComparison result = holds_weights
                             ? AnyComparison{compare_checkpoints(golden, *target, options)}
                             : compare_opened(open, options);
  result.common().golden = golden.string();
  result.common().target = target->string();
  return result;
}

}  // namespace numprobe
