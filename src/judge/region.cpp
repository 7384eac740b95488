#include "judge/region.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "graph/tolerances.h"

namespace numprobe {
namespace {

// Whether the operator that made `value` only copied, cast or reshaped it.
bool is_neutral(const ErrorTrack& track, ValueId value) {
  const Graph& step = track.step;
  const Call& call = step.calls[step.values[value].producer];
  const auto sources = track.flow.sources(value);
  if (call.has(kAllocates) || step.values[value].relation == Relation::kReshaped) return true;
  if (step.op(call).has(kTransfer))
    return sources.empty() || is_exact_copy(track, sources[0], value);
  const Summary* result = step.values[value].summary.get();
  return result != nullptr && std::ranges::any_of(sources, [&](ValueId source) {
           const Summary* input = step.values[source].summary.get();
           return input != nullptr && input->digest == result->digest &&
                  input->count == result->count;
         });
}

template <typename LinkOf>
Region region_before(const ErrorTrack& track, std::vector<ValueId> pending, const Link* judged,
                     const LinkOf& link_of) {
  constexpr size_t kMostValues = 4096;
  const Graph& step = track.step;
  Region region;
  std::unordered_set<ValueId> seen;
  while (!pending.empty() && seen.size() < kMostValues) {
    const ValueId id = pending.back();
    pending.pop_back();
    if (!seen.insert(id).second) continue;
    if (const Link* link = link_of(id); link != nullptr && link != judged) {
      region.inputs.push_back(link);
      continue;
    }
    const Value& value = step.values[id];
    const Call& producer = step.calls[value.producer];
    if (value.producer != 0 && !producer.is_operation()) {
      region.opaque = std::max(region.opaque, value.producer);
      continue;
    }
    if (value.producer != 0 && !is_neutral(track, id)) {
      (producer.has(kView) ? region.rearrangements : region.work).push_back(value.producer);
    }
    if (value.origin == Origin::kExternal && track.flow.collective_of(id) != 0) {
      region.work.push_back(track.flow.collective_of(id));
    } else if (value.origin == Origin::kExternal) {
      region.state = std::max(region.state, track.flow.state_of(id));
      region.has_input = region.has_input || track.flow.state_of(id) == 0;
    }
    if (value.origin == Origin::kUnseen)
      region.raw_writer = std::max(region.raw_writer, step.raw_writer_of(id));
    region.has_unseen = region.has_unseen || value.origin == Origin::kUnseen;
    for (const ValueId source : track.flow.sources(id)) pending.push_back(source);
  }
  for (std::vector<CallId>* calls : {&region.work, &region.rearrangements}) {
    std::ranges::sort(*calls);
    calls->erase(std::unique(calls->begin(), calls->end()), calls->end());
  }
  return region;
}

}  // namespace

bool is_exact_copy(const ErrorTrack& track, ValueId source, ValueId copy) {
  const Graph& step = track.step;
  const Measure measure = estimate({step, step}, source, copy);
  const DType dtype = coarser(step.values[source].dtype, step.values[copy].dtype);
  if (is_quantised(step.values[copy].dtype) && !is_quantised(step.values[source].dtype))
    return false;
  if (measure.specials_differ || !track.size(source).is_known || !track.size(copy).is_known)
    return true;
  const bool has_sketches = measure.is_known();
  const double repeats =
      std::sqrt(track.size(copy).count / std::max(track.size(source).count, 1.0));
  const double distance = has_sketches
                              ? measure.distance
                              : std::abs(track.size(source).norm * repeats - track.size(copy).norm);
  return distance <= kTolerances.rounding.result_margin * rounding_error(track.size(copy), dtype);
}

Region golden_region(const StepDiff& diff, std::vector<ValueId> ends, const Link* judged) {
  return region_before(diff.golden, std::move(ends), judged,
                       [&](ValueId id) { return diff.golden_link(id); });
}

Region target_region(const StepDiff& diff, std::vector<ValueId> ends, const Link* judged) {
  return region_before(diff.target, std::move(ends), judged,
                       [&](ValueId id) { return diff.target_link(id); });
}

}  // namespace numprobe
