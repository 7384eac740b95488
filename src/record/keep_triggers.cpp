#include "record/keep_triggers.h"

#include <fmt/format.h>

#include "trace/run.h"

namespace numprobe {

KeepTriggers::KeepTriggers(const RecordOptions& options, int rank)
    : nonfinite_left_(options.keep_nonfinite), differing_left_(options.keep_differing) {
  if (options.baseline.empty()) return;
  const auto traces = traces_in(options.baseline);
  if (!traces.contains(rank)) {
    throw Error(fmt::format("baseline: {} has no trace of rank {}.", options.baseline, rank));
  }
  baseline_.emplace(traces.at(rank));
}

void KeepTriggers::begin_step(int64_t number) {
  baseline_results_.clear();
  if (differing_left_ == 0 || !baseline_ || !baseline_->has_step(number)) return;
  const Step step = baseline_->load(number);
  for (const Call& call : step.calls) {
    for (const Slot& slot : call.outputs) {
      if (const Summary* summary = step.statistics_of(slot.value)) {
        baseline_results_.emplace(call.name, summary->digest);
      }
    }
  }
}

bool KeepTriggers::is_new(std::string_view name, const Summary& result) const {
  return !baseline_results_.empty() && !baseline_results_.contains({name, result.digest});
}

bool KeepTriggers::take(NonFinite inputs, NonFinite results, bool differs) {
  const bool takes_nonfinite = nonfinite_left_ > 0 && results.born_from(inputs);
  const bool takes_differing = differing_left_ > 0 && differs;
  if (takes_nonfinite) --nonfinite_left_;
  if (takes_differing) --differing_left_;
  return takes_nonfinite || takes_differing;
}

}  // namespace numprobe
