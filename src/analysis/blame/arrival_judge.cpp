#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "analysis/blame/suspect.h"
#include "analysis/operator_kind.h"

namespace numprobe {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

// What lies between some values and the last measured ones, in one run.
struct Region {
  std::vector<CallId> work;  // Operators that change values, in order.
  std::vector<CallId> rearrangements;
  CallId opaque = 0;  // A module or compiled region whose operators were not recorded.
  CallId state = 0;   // A parameter without a partner.
  bool has_unseen = false;
  bool has_input = false;
};

// Whether the operator that made `value` only copied, cast or reshaped it.
bool is_neutral(const ErrorTrack& track, ValueId value) {
  const Step& step = track.step;
  const Call& call = step.calls[step.values[value].producer];
  if (is_transfer(call.name) || call.has(kAllocates) ||
      step.values[value].relation == Relation::kReshaped)
    return true;
  const Summary* result = step.values[value].summary.get();
  return result != nullptr && std::ranges::any_of(track.flow.sources(value), [&](ValueId source) {
           const Summary* input = step.values[source].summary.get();
           return input != nullptr && input->digest == result->digest &&
                  input->count == result->count;
         });
}

template <typename IsMeasured>
Region region_before(const ErrorTrack& track, std::vector<ValueId> pending,
                     const IsMeasured& is_measured) {
  constexpr size_t kMostValues = 4096;
  const Step& step = track.step;
  Region region;
  std::unordered_set<ValueId> seen;
  while (!pending.empty() && seen.size() < kMostValues) {
    const ValueId id = pending.back();
    pending.pop_back();
    if (is_measured(id) || !seen.insert(id).second) continue;
    const Value& value = step.values[id];
    const Call& producer = step.calls[value.producer];
    if (value.producer != 0 && !producer.is_operation()) {
      region.opaque = std::max(region.opaque, value.producer);
      continue;
    }
    if (value.producer != 0 && !is_neutral(track, id)) {
      (producer.has(kView) ? region.rearrangements : region.work).push_back(value.producer);
    }
    if (value.origin == Origin::kExternal) {
      region.state = std::max(region.state, track.flow.state_of(id));
      region.has_input = region.has_input || track.flow.state_of(id) == 0;
    }
    region.has_unseen = region.has_unseen || value.origin == Origin::kUnseen;
    for (const ValueId source : track.flow.sources(id)) pending.push_back(source);
  }
  for (std::vector<CallId>* calls : {&region.work, &region.rearrangements}) {
    std::ranges::sort(*calls);
    calls->erase(std::unique(calls->begin(), calls->end()), calls->end());
  }
  return region;
}

// Removes the operators that both runs do alike, unless nothing would be left.
void cancel_common_work(Sides sides, std::vector<CallId>& golden, std::vector<CallId>& target) {
  std::vector<CallId> golden_only = golden;
  std::vector<CallId> target_only;
  for (const CallId id : target) {
    const Call& call = sides.target.calls[id];
    const auto same = std::ranges::find_if(golden_only, [&](CallId other) {
      const Call& twin = sides.golden.calls[other];
      return base_name(twin.name) == base_name(call.name) && differing_scalars(twin, call).empty();
    });
    if (same == golden_only.end()) {
      target_only.push_back(id);
    } else {
      golden_only.erase(same);
    }
  }
  if (golden_only.empty() && target_only.empty()) return;
  golden = std::move(golden_only);
  target = std::move(target_only);
}

void blame_work(const Evidence& evidence, Region golden, Region target, Suspect& suspect) {
  const bool only_rearranges = golden.work.empty() && target.work.empty();
  suspect.golden_work = std::move(only_rearranges ? golden.rearrangements : golden.work);
  suspect.target_work = std::move(only_rearranges ? target.rearrangements : target.work);
  cancel_common_work(evidence.sides, suspect.golden_work, suspect.target_work);
  if (suspect.target_work.empty()) {
    suspect.cause = Cause::kMissingWork;
    suspect.golden_call = suspect.golden_work.back();
    suspect.call = 0;
    return;
  }
  suspect.cause = suspect.golden_work.empty() ? Cause::kExtraWork : Cause::kOtherWork;
  suspect.call = suspect.target_work.back();
  for (const CallId id : suspect.golden_work) {
    const Call& twin = evidence.sides.golden.calls[id];
    const Call& call = evidence.sides.target.calls[suspect.call];
    if (base_name(twin.name) == base_name(call.name))
      suspect.scalars = differing_scalars(twin, call);
  }
}

// A gradient that is zero in exact arithmetic is all rounding. Its scale is that of the other
// gradients of its module.
double gradient_scale(const Evidence& evidence, const Link& link,
                      const std::unordered_map<std::string_view, double>& module_rms) {
  const Call& call = evidence.sides.target.calls[link.call];
  const Magnitude& size = evidence.target.size(link.target);
  if (call.kind != CallKind::kGradient) return size.norm;
  return std::max(size.norm, module_rms.at(call.module) * std::sqrt(size.count));
}

class ArrivalJudge {
 public:
  ArrivalJudge(const Evidence& evidence, Charges& charges)
      : evidence_(evidence), charges_(charges) {
    for (const Call& call : evidence.sides.target.calls) {
      if (call.kind != CallKind::kGradient || call.outputs.empty()) continue;
      double& rms = module_rms_[call.module];
      rms = std::max(rms, evidence.target.size(call.outputs[0].value).rms());
    }
  }

  void judge(const Link& link) {
    const Step& step = evidence_.sides.target;
    if (link.slot->name.starts_with("state") && step.calls[link.call].kind == CallKind::kUpdate)
      return;
    // What was measured before, with another counterpart, is already judged.
    const auto expected = [&](const ErrorTrack& track, ValueId value, const Link* first) {
      return first != &link ? track.error(value) : track.predicted(value);
    };
    const double error =
        std::max(expected(evidence_.golden, link.golden, evidence_.golden_link(link.golden)),
                 expected(evidence_.target, link.target, evidence_.target_link(link.target)));
    Suspect suspect;
    suspect.cause = Cause::kWiring;
    suspect.call = link.call;
    suspect.link = &link;
    suspect.error_in = link.measure.scale > 0 ? std::min(error / link.measure.scale, 2.0) : 0;
    suspect.limit = std::max(limit_for(link, error), evidence_.noise_limit(link));
    suspect.must_persist = !evidence_.circumstances.exact;
    charges_.note(evidence_, link, suspect.error_in, suspect.limit);
    const bool breaks_exactness = evidence_.circumstances.exact && suspect.limit == 0 &&
                                  link.measure.state == Measure::State::kDifferent;
    if (link.measure.error() <= suspect.limit && !breaks_exactness) return;

    const Slot golden_slot{{}, 0, link.golden, {}};
    blame_what_precedes(evidence_, {{&golden_slot, link.slot}}, suspect);
    if (evidence_.pairing.resized_target != 0) blame_loss(suspect);
    charges_.suspects.push_back(std::move(suspect));
  }

 private:
  [[nodiscard]] double limit_for(const Link& link, double expected) const {
    if (evidence_.circumstances.exact) {
      const auto sources = evidence_.target.flow.sources(link.target);
      return std::ranges::any_of(sources,
                                 [&](ValueId source) {
                                   const Link* measured = evidence_.target_link(source);
                                   return measured != nullptr &&
                                          measured->measure.state == Measure::State::kDifferent;
                                 })
                 ? kUnbounded
                 : 0;
    }
    const Magnitude& size = evidence_.target.size(link.target);
    const DType dtype = coarser(evidence_.sides.golden.values[link.golden].dtype,
                                evidence_.sides.target.values[link.target].dtype);
    if (!is_inexact(dtype)) return expected > 0 ? kUnbounded : 0;
    const double scale = gradient_scale(evidence_, link, module_rms_);
    const double floor = rounding_error({size.count, std::max(scale, link.measure.scale)}, dtype);
    const bool is_noise = scale > 10 * size.norm;
    return kRegionMargin * (expected + (is_noise ? 16 * floor : floor));
  }

  // If the runs cut the batch differently, only gradients can be compared. What such runs most
  // often get wrong is how the loss is averaged.
  void blame_loss(Suspect& suspect) const {
    const Step& step = evidence_.sides.target;
    for (const Call& call : step.calls) {
      const Slot* loss =
          call.kind == CallKind::kBackward ? find_slot(call.inputs, "tensors", 1) : nullptr;
      if (loss == nullptr || step.values[loss->value].producer == 0) continue;
      suspect.cause = Cause::kBatching;
      suspect.call = step.values[loss->value].producer;
      return;
    }
  }

  const Evidence& evidence_;
  Charges& charges_;
  std::unordered_map<std::string_view, double> module_rms_;
};

}  // namespace

bool blame_what_precedes(const Evidence& evidence, const std::vector<SlotPair>& from,
                         Suspect& suspect) {
  std::vector<ValueId> golden_values;
  std::vector<ValueId> target_values;
  for (const SlotPair slots : from) {
    golden_values.push_back(slots.golden->value);
    target_values.push_back(slots.target->value);
  }
  const auto is_earlier = [&](const Link* link) { return link != nullptr && link != suspect.link; };
  Region golden = region_before(evidence.golden, golden_values,
                                [&](ValueId id) { return is_earlier(evidence.golden_link(id)); });
  Region target = region_before(evidence.target, target_values,
                                [&](ValueId id) { return is_earlier(evidence.target_link(id)); });

  const bool has_work = !golden.work.empty() || !target.work.empty();
  const bool rearranges = !golden.rearrangements.empty() || !target.rearrangements.empty();
  if (target.opaque != 0 || (golden.opaque != 0 && target.work.empty())) {
    suspect.cause = Cause::kInside;
    suspect.call = target.opaque != 0 ? target.opaque : suspect.call;
  } else if (golden.opaque != 0) {
    suspect.cause = Cause::kInside;
    suspect.call = target.work.back();
  } else if (target.has_unseen || golden.has_unseen) {
    suspect.cause = Cause::kUnseen;
  } else if (!has_work && target.state != 0) {
    suspect.cause = Cause::kWeight;
    suspect.call = target.state;
  } else if (!has_work && target.has_input && (golden.has_input || !rearranges)) {
    suspect.cause = Cause::kInput;
  } else if (has_work || rearranges) {
    blame_work(evidence, std::move(golden), std::move(target), suspect);
  } else {
    return false;
  }
  suspect.must_persist = !evidence.circumstances.exact;
  return true;
}

void judge_arrivals(const Evidence& evidence, Charges& charges) {
  ArrivalJudge judge(evidence, charges);
  for (const Link& link : evidence.links()) {
    if (link.role == Link::Role::kArrival && link.measure.state == Measure::State::kDifferent)
      judge.judge(link);
  }
}

}  // namespace numprobe
