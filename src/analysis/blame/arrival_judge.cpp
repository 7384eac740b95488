#include <algorithm>
#include <cmath>
#include <ranges>
#include <unordered_map>

#include "analysis/blame/gain_test.h"
#include "analysis/blame/region.h"
#include "analysis/blame/suspect.h"
#include "analysis/operator_kind.h"

namespace numprobe {
namespace {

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

// How a target operator's scalars differ from those of the last of its name in the golden work.
std::vector<SlotPair> scalars_against(Sides sides, const std::vector<CallId>& golden,
                                      CallId target) {
  const Call& call = sides.target.calls[target];
  for (const CallId id : golden | std::views::reverse) {
    const Call& twin = sides.golden.calls[id];
    if (base_name(twin.name) == base_name(call.name)) return differing_scalars(twin, call);
  }
  return {};
}

void blame_work(const Evidence& evidence, Region golden, Region target, Suspect& suspect) {
  // What one run alone does to finished gradients, such as clipping, says more than all before it.
  const auto follows_backward = [](const Step& step, const std::vector<CallId>& work) {
    return !work.empty() && step.calls[work.back()].phase == Phase::kOptimizer;
  };
  if (follows_backward(evidence.sides.golden, golden.work) !=
      follows_backward(evidence.sides.target, target.work)) {
    std::erase_if(golden.work, [&](CallId id) {
      return evidence.sides.golden.calls[id].phase != Phase::kOptimizer;
    });
    std::erase_if(target.work, [&](CallId id) {
      return evidence.sides.target.calls[id].phase != Phase::kOptimizer;
    });
  }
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
  // Among many operators, the arguments of the last say little.
  constexpr size_t kFewOperators = 3;
  if (suspect.target_work.size() > kFewOperators) return;
  for (const CallId id : suspect.target_work | std::views::reverse) {
    suspect.scalars = scalars_against(evidence.sides, suspect.golden_work, id);
    if (suspect.scalars.empty()) continue;
    suspect.call = id;
    return;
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

bool is_linear(const Call& call) {
  const OperatorKind kind = kind_of(call.name);
  const bool scales = (kind == OperatorKind::kProduct || kind == OperatorKind::kQuotient) &&
                      tensors_in(call.inputs).size() == 1;
  return call.kind == CallKind::kCollective || kind == OperatorKind::kCopy ||
         kind == OperatorKind::kSum || scales;
}

// Whether `value` is what in-place operators have made of a buffer.
bool is_updated_buffer(const ErrorTrack& track, ValueId value) {
  const Step& step = track.step;
  while (step.values[value].producer != 0) {
    const Slot* before =
        find_slot(step.calls[step.values[value].producer].inputs, result_slot(step, value).name);
    if (before == nullptr) return false;
    value = before->value;
  }
  return step.calls[track.flow.state_of(value)].kind == CallKind::kBuffer;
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
    // Checkpointing updates running statistics once more.
    if (step.calls[link.call].has(kRecomputed) && is_updated_buffer(evidence_.target, link.target))
      return;
    // What was measured before, with another counterpart, is already judged.
    const auto expected = [&](const ErrorTrack& track, ValueId value, const Link* first) {
      return first != &link ? track.error(value) : track.predicted(value);
    };
    const double error =
        reconcile(link, expected(evidence_.golden, link.golden, evidence_.golden_link(link.golden)),
                  expected(evidence_.target, link.target, evidence_.target_link(link.target)));
    Suspect suspect;
    suspect.cause = Cause::kWiring;
    suspect.call = link.call;
    suspect.link = &link;
    suspect.error_in = link.measure.scale > 0 ? std::min(error / link.measure.scale, 2.0) : 0;
    suspect.limit = limit_for(link, error, kRegionMargin);
    suspect.must_persist = !evidence_.circumstances.exact;
    if (!evidence_.exceeds(link, suspect.limit) && !evidence_.circumstances.exact)
      look_closer(suspect, error);
    charges_.note(evidence_, link, suspect.error_in, suspect.limit);
    if (!evidence_.exceeds(link, suspect.limit) && !suspect.is_off_in_size) return;

    const Slot golden_slot{{}, 0, link.golden, {}};
    blame_what_precedes(evidence_, {{&golden_slot, link.slot}}, suspect);
    if (evidence_.pairing.resized_target != 0) blame_loss(suspect);
    charges_.suspects.push_back(std::move(suspect));
  }

  // For a module that is given the same in both runs, and returns more or fewer elements.
  void judge_shape(const Link& link) {
    const Sides sides = evidence_.sides;
    const Call& call = sides.target.calls[link.call];
    const int64_t count = element_count(sides.target.values[link.target].shape());
    if (call.kind != CallKind::kModule || call.phase != Phase::kForward ||
        link.slot != call.outputs.data() || evidence_.circumstances.layouts_differ ||
        count == element_count(sides.golden.values[link.golden].shape())) {
      return;
    }
    const std::vector<SlotPair> inputs =
        paired_inputs(sides, evidence_.partner_of(link.call), call);
    const auto is_measured = [&](SlotPair input) {
      return estimate(sides, input.golden->value, input.target->value).is_known();
    };
    if (inputs.empty() || !std::ranges::all_of(inputs, is_measured)) return;
    Suspect& suspect = charges_.suspects.emplace_back();
    suspect.cause = Cause::kShape;
    suspect.call = link.call;
    suspect.link = &link;
    suspect.must_persist = true;
    for (const CallId id : target_region(evidence_, {link.target}, &link).work) {
      const Call& operation = sides.target.calls[id];
      if (id < link.call ||
          element_count(sides.target.values[operation.outputs[0].value].shape()) != count)
        continue;
      suspect.call = id;
      suspect.scalars =
          scalars_against(sides, golden_region(evidence_, {link.golden}, &link).work, id);
      return;
    }
  }

 private:
  // Both are predictions of one error. One that was carried through many unseen calls is loose, so
  // it gives way to one that operators bear out.
  [[nodiscard]] double reconcile(const Link& link, double golden, double target) const {
    constexpr double kMostApart = 30;
    const Sides sides = evidence_.sides;
    const auto is_seen = [](const Step& step, ValueId id) {
      return step.values[id].producer != 0 && step.calls[step.values[id].producer].is_operation();
    };
    const bool golden_is_seen = is_seen(sides.golden, link.golden) ||
                                sides.golden.values[link.golden].origin == Origin::kAssembled;
    const bool target_is_seen = is_seen(sides.target, link.target) ||
                                sides.target.values[link.target].origin == Origin::kAssembled;
    if (golden_is_seen == target_is_seen ||
        sides.target.calls[link.call].kind != CallKind::kGradient)
      return std::max(golden, target);
    const double seen = golden_is_seen ? golden : target;
    const double rounding = rounding_error(
        evidence_.target.size(link.target),
        coarser(sides.golden.values[link.golden].dtype, sides.target.values[link.target].dtype));
    return std::max(seen, std::min(std::max(golden, target), kMostApart * (seen + rounding)));
  }

  // Work that only adds, copies and scales amplifies nothing, and so needs less margin. Work that
  // keeps the gain can be put to the gain test.
  void look_closer(Suspect& suspect, double expected) const {
    constexpr double kLinearMargin = 2;
    const Link& link = *suspect.link;
    if (link.measure.distance <= expected / 2) return;
    const Region golden = golden_region(evidence_, {link.golden}, &link);
    const Region target = target_region(evidence_, {link.target}, &link);
    const auto all_work = [&](const auto& test) {
      return std::ranges::all_of(
                 golden.work, [&](CallId id) { return test(evidence_.sides.golden.calls[id]); }) &&
             std::ranges::all_of(target.work,
                                 [&](CallId id) { return test(evidence_.sides.target.calls[id]); });
    };
    if (!golden.is_all_seen() || !target.is_all_seen() ||
        (golden.work.empty() && target.work.empty()))
      return;
    if (all_work(is_linear)) suspect.limit = limit_for(link, expected, kLinearMargin);
    if (evidence_.exceeds(link, suspect.limit) || !all_work(keeps_gain)) return;
    suspect.is_off_in_size = has_unexplained_gain(evidence_, link, target.inputs, suspect.error_in);
  }

  [[nodiscard]] double limit_for(const Link& link, double expected, double margin) const {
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
    return std::max(margin * expected + kRegionMargin * (is_noise ? 16 * floor : floor),
                    evidence_.noise_limit(link));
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
  Region golden = golden_region(evidence, golden_values, suspect.link);
  Region target = target_region(evidence, target_values, suspect.link);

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
    if (link.role != Link::Role::kArrival) continue;
    if (link.measure.state == Measure::State::kDifferent) judge.judge(link);
    if (!link.measure.is_known()) judge.judge_shape(link);
  }
}

}  // namespace numprobe
