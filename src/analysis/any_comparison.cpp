#include "analysis/any_comparison.h"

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

Comparison compare_folders(Run golden, Run target, const CompareOptions& options) {
  prefer_like_with_like(golden, target);
  return compare_opened(golden, target, options);
}

}  // namespace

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
                          : compare_folders(open_run(golden), open_run(target), options);
  result.lists_all = options.list_calls;
  result.golden = golden.string();
  result.target = target.string();
  return result;
}

}  // namespace numprobe
