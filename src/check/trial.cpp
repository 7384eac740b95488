#include "check/trial.h"

#include <deque>

#include "check/figures.h"
#include "import/stored_tensor.h"

namespace numprobe {
namespace {

Results recorded_results(const ReplayCase& replayed, std::deque<StoredTensor>& files) {
  const CaseArgument* dropout = replayed.argument("dropout_p");
  const CaseArgument* kept = replayed.argument("keep_prob");
  if (!replayed.has_kept_inputs() || (dropout != nullptr && as_number(dropout->scalar) > 0) ||
      (kept != nullptr && as_number(kept->scalar) < 1))
    return {};
  Results results;
  for (const CaseArgument& result : replayed.results) {
    if (!result.tensor || !result.tensor->is_kept() || result.path[0] == "forward") continue;
    const TensorView view = result.tensor->file.empty()
                                ? result.tensor->content
                                : files.emplace_back(read_tensor_file(result.tensor->file)).view;
    // The units of a widened file would be too fine.
    if (view.data != nullptr && view.dtype == result.tensor->dtype)
      results.push_back({result.label(), view});
  }
  return results;
}

}  // namespace

CaseResult judge_trial(const ReplayCase& replayed, const TrialRuns& runs, bool with_figures,
                       Workers& workers) {
  const KernelJudge judge(replayed, workers);
  CaseResult outcome;
  outcome.flaw = judge.judge_repeat(runs.first, runs.second);
  if (!outcome.flaw) outcome.flaw = judge.judge(runs.first, runs.reference, runs.nudged);
  std::deque<StoredTensor> files;
  const Results recorded = recorded_results(replayed, files);
  outcome.judged_recorded = !recorded.empty();
  const Results* shown = runs.first.empty() ? &recorded : &runs.first;
  if (!outcome.flaw) {
    outcome.flaw = judge.judge(recorded, runs.reference, runs.nudged);
    if (outcome.flaw) {
      outcome.flaw->reason +=
          runs.first.empty()
              ? " That is what the run recorded."
              : " That is what the run recorded; on this device the call is correct.";
      shown = &recorded;
    }
  }
  for (const auto& [label, result] : with_figures ? *shown : Results{}) {
    const TensorView* exact = find_result(runs.reference, label);
    if (exact == nullptr) continue;
    outcome.figures.push_back(figures_of(result, *exact));
    outcome.figures.back().is_flawed = outcome.flaw && outcome.flaw->label == label;
  }
  return outcome;
}

}  // namespace numprobe
