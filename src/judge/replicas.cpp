#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "judge/advice.h"
#include "judge/run_comparison.h"

namespace numprobe {
namespace {

// One rank's copy of a tensor that all ranks should hold alike.
struct Copy {
  int rank;
  Summary summary;
};

struct Replica {
  Place place;
  std::string what;
  std::vector<Copy> copies;  // One for each distinct content.
  std::map<uint64_t, std::vector<int64_t>> holders;
};

// In the order of a step: weights at its start, gradients as the optimizer got them, new weights.
using ReplicaKey = std::tuple<int, std::string, Dims, Dims>;

void gather(const Step& step, std::map<ReplicaKey, Replica>& replicas) {
  const auto add = [&](int stage, const char* what, CallId id, const Slot* slot) {
    const Value& value = step.values[slot != nullptr ? slot->value : 0];
    if (!value.summary || (value.shard && value.shard->partial)) return;
    const Place place = place_of(step, id);
    Replica& replica = replicas[{stage, place.parameter, value.shape(),
                                 value.shard ? value.shard->offset : Dims{}}];
    if (replica.copies.empty()) replica = {place, what, {}, {}};
    std::vector<int64_t>& holders = replica.holders[value.summary->digest];
    if (holders.empty()) replica.copies.push_back({step.rank, *value.summary});
    holders.push_back(step.rank);
  };
  std::map<std::string, CallId> last_gradients;
  for (CallId id = 1; id < step.call_end(); ++id) {
    const Call& call = step.calls[id];
    if (call.kind == CallKind::kParameter && call.phase == Phase::kForward)
      add(0, "parameter", id, find_slot(call.outputs, "out"));
    if (call.kind == CallKind::kGradient) last_gradients[qualified_name(call)] = id;
    if (call.kind == CallKind::kUpdate)
      add(2, "updated parameter", id, find_slot(call.outputs, "param"));
  }
  for (const auto& [name, id] : last_gradients) {
    if (step.finished) add(1, "gradient of", id, find_slot(step.calls[id].outputs, "out"));
  }
}

Finding describe_drift(const Replica& replica) {
  const auto holders = [&](const Copy& copy) { return replica.holders.at(copy.summary.digest); };
  const Copy& usual = *std::ranges::max_element(
      replica.copies, {}, [&](const Copy& copy) { return holders(copy).size(); });
  const Copy& odd =
      *std::ranges::find_if(replica.copies, [&](const Copy& copy) { return &copy != &usual; });
  Finding finding;
  finding.place = replica.place;
  finding.place.rank = odd.rank;
  finding.place.call = 0;
  if (finding.place.op == "parameter") finding.place.phase = Phase::kForward;
  finding.cause = Cause::kReplicas;
  finding.reason = fmt::format("The {} {} on rank {} differs from that on rank {}.", replica.what,
                               replica.place.parameter, format_ranges(holders(odd)),
                               format_ranges(holders(usual)));
  if (replica.place.op == "gradient")
    finding.reason += " It was not reduced over the ranks, or was changed after that.";
  if (usual.summary.norm > 0)
    finding.error_out = length(usual.summary.sketch - odd.summary.sketch) / usual.summary.norm;
  return finding;
}

// Returns how many tensors had a replica to be held against.
int64_t compare_step(const Run& run, int64_t number, const NumberSet& ranks,
                     RunComparison& result) {
  std::map<ReplicaKey, Replica> replicas;
  for (const auto& [rank, trace] : run.traces()) {
    if (ranks.contains(rank) && trace.has_step(number)) gather(trace.load(number), replicas);
  }
  int64_t compared = 0;
  std::optional<int> first_stage;
  for (const auto& [key, replica] : replicas) {
    if (replica.copies.size() == 1 && replica.holders.begin()->second.size() == 1) continue;
    ++compared;
    if (replica.copies.size() == 1 || first_stage.value_or(std::get<0>(key)) != std::get<0>(key))
      continue;
    first_stage = std::get<0>(key);
    if (result.culprits.size() < kMostCulprits) {
      result.culprits.push_back(describe_drift(replica));
    } else {
      ++result.more_culprits;
    }
  }
  return compared;
}

}  // namespace

RunComparison compare_replicas(const std::filesystem::path& path,
                               const RunCompareOptions& options) {
  const Run run = options.reader.open(path, {options.steps, options.ranks});
  RunComparison result;
  result.golden = result.target = path.string();
  result.notes = run.caveats();
  Coverage& coverage = result.coverage;
  coverage.ranks = std::ranges::count_if(
      run.ranks(), [&](int64_t rank) { return options.ranks.contains(rank); });
  const std::vector<int64_t> steps = run.steps();
  for (size_t i = 0; i < steps.size() && result.culprits.empty(); ++i) {
    if (!options.steps.contains(steps[i])) continue;
    coverage.values = coverage.compared += compare_step(run, steps[i], options.ranks, result);
    ++coverage.steps;
    if (options.progress)
      options.progress(static_cast<double>(i + 1) / static_cast<double>(steps.size()));
  }
  if (!result.culprits.empty()) {
    result.verdict = Verdict::kDiverged;
    result.summary = "Replicas on different ranks have drifted apart.";
  } else if (coverage.compared == 0) {
    result.summary =
        "No two ranks of this run hold the same parameter. To compare two runs, name both.";
  } else if (!run.missing_ranks().empty() && options.ranks.text().empty()) {
    result.summary = "The replicas that were recorded agree, but a rank is missing.";
  } else {
    result.verdict = Verdict::kIdentical;
    result.summary = "All replicas of weights and gradients have the same bits.";
    coverage.identical = coverage.values;
  }
  advise(result, std::nullopt, options.reader);
  return result;
}

}  // namespace numprobe
