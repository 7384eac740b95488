#include <algorithm>
#include <cmath>
#include <ranges>
#include <unordered_map>

#include "graph/tolerances.h"
#include "judge/assessment.h"
#include "judge/norm_test.h"
#include "judge/region.h"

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
      return sides.golden.op(twin).name == sides.target.op(call).name &&
             differing_scalars(sides, twin, call).empty();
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
    if (sides.golden.op(twin).name == sides.target.op(call).name)
      return differing_scalars(sides, twin, call);
  }
  return {};
}

// Devices draw with other operators. Another share of zeros would be another rate of dropout.
CallId other_draw(const StepDiff& diff, const Suspect& suspect) {
  const auto draw_in = [](const Graph& step, const std::vector<CallId>& work) {
    const auto found =
        std::ranges::find_if(work, [&](CallId id) { return step.calls[id].has(kRandom); });
    return found == work.end() ? 0 : *found;
  };
  const Summary* golden = diff.sides.golden.statistics_of(suspect.link->golden);
  const Summary* target = diff.sides.target.statistics_of(suspect.link->target);
  if (golden == nullptr || target == nullptr ||
      draw_in(diff.sides.golden, suspect.golden_work) == 0)
    return 0;
  const bool has_same_rate =
      static_cast<double>(std::abs(golden->zeros - target->zeros)) <=
      kTolerances.following.draw_deviations * std::sqrt(golden->zeros + target->zeros);
  return has_same_rate ? draw_in(diff.sides.target, suspect.target_work) : 0;
}

void blame_work(const StepDiff& diff, Region golden, Region target, Suspect& suspect) {
  // What one run alone does to finished gradients, such as clipping, says more than all before it.
  const auto follows_backward = [](const Graph& step, const std::vector<CallId>& work) {
    return !work.empty() && step.calls[work.back()].phase == Phase::kOptimizer;
  };
  if (follows_backward(diff.sides.golden, golden.work) !=
      follows_backward(diff.sides.target, target.work)) {
    std::erase_if(golden.work, [&](CallId id) {
      return diff.sides.golden.calls[id].phase != Phase::kOptimizer;
    });
    std::erase_if(target.work, [&](CallId id) {
      return diff.sides.target.calls[id].phase != Phase::kOptimizer;
    });
  }
  // Constants are arguments of the work, unless they are all that there is.
  for (auto [step, work] :
       {std::pair(&diff.sides.golden, &golden.work), std::pair(&diff.sides.target, &target.work)}) {
    const auto is_argument = [&step = *step](CallId id) { return is_constant(step.calls[id]); };
    if (!std::ranges::all_of(*work, is_argument)) std::erase_if(*work, is_argument);
  }
  const bool only_rearranges = golden.work.empty() && target.work.empty();
  suspect.golden_work = std::move(only_rearranges ? golden.rearrangements : golden.work);
  suspect.target_work = std::move(only_rearranges ? target.rearrangements : target.work);
  cancel_common_work(diff.sides, suspect.golden_work, suspect.target_work);
  if (suspect.target_work.empty()) {
    suspect.cause = Cause::kMissingWork;
    suspect.golden_call = suspect.golden_work.back();
    suspect.call = 0;
    return;
  }
  if (const CallId draw = other_draw(diff, suspect)) {
    suspect.cause = Cause::kRandom;
    suspect.call = draw;
    return;
  }
  suspect.cause = suspect.golden_work.empty() ? Cause::kExtraWork : Cause::kOtherWork;
  suspect.call = suspect.target_work.back();
  // Among many operators, the arguments of the last say little.
  constexpr size_t kFewOperators = 3;
  if (suspect.target_work.size() > kFewOperators) return;
  for (const CallId id : suspect.target_work | std::views::reverse) {
    suspect.scalars = scalars_against(diff.sides, suspect.golden_work, id);
    if (suspect.scalars.empty()) continue;
    suspect.call = id;
    return;
  }
}

// A gradient that is zero in exact arithmetic is all rounding. Its scale is that of the other
// gradients of its module.
double gradient_scale(const StepDiff& diff, const Link& link,
                      const std::unordered_map<std::string_view, double>& module_rms) {
  const Call& call = diff.sides.target.calls[link.call];
  const Magnitude& size = diff.target.size(link.target);
  if (call.kind != CallKind::kGradient) return size.norm;
  return std::max(size.norm, module_rms.at(call.module) * std::sqrt(size.count));
}

// If the runs cut the batch differently, only gradients can be compared. What such runs most
// often get wrong is how the loss is averaged.
void blame_loss(const Graph& step, Suspect& suspect) {
  for (const Call& call : step.calls) {
    const Slot* loss =
        call.kind == CallKind::kBackward ? find_slot(call.inputs, "tensors", 1) : nullptr;
    if (loss == nullptr || step.values[loss->value].producer == 0) continue;
    suspect.cause = Cause::kBatching;
    suspect.call = step.values[loss->value].producer;
    return;
  }
}

// A wrong loss shows in all of them.
bool are_most_gradients_off(const StepDiff& diff, const Link& like) {
  int64_t balance = 0;
  for (const Outcome& outcome : diff.target_outcomes) {
    const Link* link = outcome.kind == Outcome::Kind::kGradient ? diff.link_of(outcome) : nullptr;
    if (link != nullptr)
      balance +=
          link->measure.relative() * kTolerances.audit.far > std::min(like.measure.relative(), 1.0)
              ? 1
              : -1;
  }
  return balance >= 0;
}

class ArrivalJudge {
 public:
  ArrivalJudge(const StepDiff& diff, Assessment& assessment)
      : diff_(diff), assessment_(assessment) {
    for (const Call& call : diff.sides.target.calls) {
      if (call.kind != CallKind::kGradient || call.outputs.empty()) continue;
      double& rms = module_rms_[call.module];
      rms = std::max(rms, diff.target.size(call.outputs[0].value).rms());
    }
  }

  void judge(const Link& link) {
    const Graph& step = diff_.sides.target;
    if (link.slot->name.starts_with("state") && step.calls[link.call].kind == CallKind::kUpdate)
      return;

    // What was measured before, with another counterpart, is already judged.
    const auto expected = [&](const ErrorTrack& track, ValueId value, const Link* first) {
      return first != &link ? track.error(value) : track.predicted(value);
    };
    const double error =
        reconcile(link, expected(diff_.golden, link.golden, diff_.golden_link(link.golden)),
                  expected(diff_.target, link.target, diff_.target_link(link.target)));
    Suspect suspect;
    suspect.link = &link;
    suspect.error_in = link.measure.scale > 0 ? std::min(error / link.measure.scale, 2.0) : 0;
    suspect.limit = limit_for(link, error, kTolerances.unpaired.margin);
    if (!diff_.exceeds(link, suspect.limit) && !diff_.context.exact) tighten_limit(suspect, error);
    assessment_.note(diff_, link, {suspect.error_in, suspect.limit});
    if (!diff_.exceeds(link, suspect.limit) && !suspect.has_wrong_norm) return;
    assessment_.suspects.emplace_back(suspect_arrival(diff_, link, suspect.error_in, suspect.limit))
        .has_wrong_norm = suspect.has_wrong_norm;
  }

  // For a module that is given the same in both runs, and returns more or fewer elements.
  void judge_shape(const Link& link) {
    const Sides sides = diff_.sides;
    const Call& call = sides.target.calls[link.call];
    const int64_t count = element_count(sides.target.values[link.target].shape());
    if (call.kind != CallKind::kModule || call.phase != Phase::kForward ||
        link.slot != call.outputs.data() || diff_.context.layouts_differ ||
        count == element_count(sides.golden.values[link.golden].shape())) {
      return;
    }
    const std::vector<SlotPair> inputs = paired_inputs(sides, diff_.partner_of(link.call), call);
    const auto is_measured = [&](SlotPair input) {
      return estimate(sides, input.golden->value, input.target->value).is_known();
    };
    if (inputs.empty() || !std::ranges::all_of(inputs, is_measured)) return;
    Suspect& suspect = assessment_.suspects.emplace_back();
    suspect.cause = Cause::kShape;
    suspect.call = link.call;
    suspect.link = &link;
    suspect.must_persist = true;
    for (const CallId id : target_region(diff_, {link.target}, &link).work) {
      const Call& operation = sides.target.calls[id];
      if (id < link.call ||
          element_count(sides.target.values[operation.outputs[0].value].shape()) != count)
        continue;
      suspect.call = id;
      suspect.scalars = scalars_against(sides, golden_region(diff_, {link.golden}, &link).work, id);
      return;
    }
  }

 private:
  // Both are predictions of one error. One that was carried through many unseen calls is loose, so
  // it gives way to one that operators bear out.
  [[nodiscard]] double reconcile(const Link& link, double golden, double target) const {
    const Sides sides = diff_.sides;
    const auto is_seen = [](const Graph& step, ValueId id) {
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
        diff_.target.size(link.target),
        coarser(sides.golden.values[link.golden].dtype, sides.target.values[link.target].dtype));
    return std::max(seen, std::min(std::max(golden, target),
                                   kTolerances.unpaired.loose_prediction * (seen + rounding)));
  }

  // Work that only adds, copies and scales amplifies nothing, and so needs less margin. Elementwise
  // work and matrix products can be put to the norm test.
  void tighten_limit(Suspect& suspect, double expected) const {
    const Link& link = *suspect.link;
    if (link.measure.distance <= expected / 2) return;
    const Region golden = golden_region(diff_, {link.golden}, &link);
    const Region target = target_region(diff_, {link.target}, &link);
    if (!golden.is_all_seen() || !target.is_all_seen() ||
        (golden.work.empty() && target.work.empty()))
      return;
    Weighting weighting = Weighting::kEven;
    bool has_collective = false;
    for (const auto& [step, region] :
         {std::pair(&diff_.sides.golden, &golden), std::pair(&diff_.sides.target, &target)}) {
      for (const CallId id : region->work) {
        const bool is_collective = step->calls[id].kind == CallKind::kCollective;
        has_collective = has_collective || is_collective;
        if (!is_collective) weighting = std::max(weighting, weighting_of(*step, id));
      }
    }
    if (weighting == Weighting::kEven)
      suspect.limit = limit_for(link, expected, kTolerances.unpaired.linear_margin);
    suspect.has_wrong_norm =
        !has_collective && !diff_.exceeds(link, suspect.limit) &&
        has_unexplained_norm(diff_, link, target.inputs, suspect.error_in, weighting);
  }

  // Whether the work since the last golden tensors has added only a few roundings in 16 bits.
  [[nodiscard]] bool has_fresh_error(const Link& link, double expected, DType dtype) const {
    const double unit = info(dtype).roundoff;
    return diff_.context.follows_all() && unit > info(DType::kFloat32).roundoff &&
           expected <= kTolerances.following.fresh_roundings * unit * link.measure.scale;
  }

  [[nodiscard]] double limit_for(const Link& link, double expected, double margin) const {
    if (diff_.context.exact) {
      const auto sources = diff_.target.flow.sources(link.target);
      return std::ranges::any_of(sources,
                                 [&](ValueId source) {
                                   const Link* measured = diff_.target_link(source);
                                   return measured != nullptr &&
                                          measured->measure.state == Measure::State::kDifferent;
                                 })
                 ? kUnbounded
                 : 0;
    }
    const Magnitude& size = diff_.target.size(link.target);
    const DType dtype = coarser(diff_.sides.golden.values[link.golden].dtype,
                                diff_.sides.target.values[link.target].dtype);
    if (!is_inexact(dtype)) return expected > 0 ? kUnbounded : 0;
    const double scale = gradient_scale(diff_, link, module_rms_);
    const bool is_noise = scale > kTolerances.unpaired.vanishing_gradient * size.norm;
    const KernelPrecision& kernels = diff_.context.kernels;
    const double floor =
        std::max(rounding_error({size.count, std::max(scale, link.measure.scale)}, dtype),
                 is_noise ? std::max(kernels.matmul, kernels.convolution) * scale / 2 : 0);
    const double roundings =
        kTolerances.unpaired.margin * (is_noise ? kTolerances.unpaired.vanishing_margin : 1);
    double limit = margin * expected + roundings * floor;
    if (!is_noise && has_fresh_error(link, expected, dtype))
      limit = std::min(limit, kTolerances.following.summed_margin * std::hypot(expected, floor));
    return std::max(limit, diff_.noise_limit(link));
  }

  const StepDiff& diff_;
  Assessment& assessment_;
  std::unordered_map<std::string_view, double> module_rms_;
};

}  // namespace

bool blame_what_precedes(const StepDiff& diff, const std::vector<SlotPair>& from,
                         Suspect& suspect) {
  std::vector<ValueId> golden_values;
  std::vector<ValueId> target_values;
  for (const SlotPair slots : from) {
    golden_values.push_back(slots.golden->value);
    target_values.push_back(slots.target->value);
  }
  Region golden = golden_region(diff, golden_values, suspect.link);
  Region target = target_region(diff, target_values, suspect.link);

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
    if (target.raw_writer != 0) suspect.call = target.raw_writer;
  } else if (!has_work && target.state != 0) {
    suspect.cause = Cause::kWeight;
    suspect.call = target.state;
  } else if (!has_work && target.has_input && (golden.has_input || !rearranges)) {
    suspect.cause = Cause::kInput;
  } else if (has_work || rearranges) {
    blame_work(diff, std::move(golden), std::move(target), suspect);
  } else {
    return false;
  }
  suspect.must_persist = !diff.context.exact;
  return true;
}

Suspect suspect_arrival(const StepDiff& diff, const Link& link, double error_in, double limit) {
  Suspect suspect;
  suspect.cause = Cause::kWiring;
  suspect.call = link.call;
  suspect.link = &link;
  suspect.error_in = error_in;
  suspect.limit = limit;
  suspect.must_persist = !diff.context.exact;
  const Slot golden_slot{{}, 0, link.golden, {}};
  blame_what_precedes(diff, {{&golden_slot, link.slot}}, suspect);
  const Graph& step = diff.sides.target;
  if (suspect.cause == Cause::kWiring && step.calls[link.call].kind == CallKind::kGradient) {
    // Both runs clip, say, but only one before the optimizer takes the gradient.
    const auto last_work = [](const Graph& own, ValueId id) {
      const CallId producer = own.values[id].producer;
      Region region;
      if (own.calls[producer].phase == Phase::kOptimizer) region.work = {producer};
      return region;
    };
    Region golden = last_work(diff.sides.golden, link.golden);
    Region target = last_work(step, link.target);
    if (golden.work.size() != target.work.size())
      blame_work(diff, std::move(golden), std::move(target), suspect);
  }
  // What unseen work leaves in a buffer is the doing of the buffer's module.
  for (CallId id = 1; id < link.call && step.calls[link.call].kind == CallKind::kBuffer &&
                      suspect.cause == Cause::kUnseen;
       ++id) {
    if (step.calls[id].kind != CallKind::kModule ||
        step.calls[id].module != step.calls[link.call].module)
      continue;
    suspect.cause = Cause::kInside;
    suspect.call = id;
  }
  if (diff.pairing.resized_target != 0 && step.calls[link.call].phase != Phase::kForward &&
      are_most_gradients_off(diff, link))
    blame_loss(diff.sides.target, suspect);
  return suspect;
}

void judge_casts(const StepDiff& diff, Assessment& assessment) {
  const Graph& step = diff.sides.target;
  for (ValueId id = 1; id < step.values.size(); ++id) {
    const CallId cast = step.values[id].producer;
    const auto sources = diff.target.flow.sources(id);
    if (!step.op(cast).has(kTransfer) || diff.pairing.golden_of[cast] != 0 || sources.size() != 1 ||
        !is_inexact(step.values[id].dtype) || is_quantised(step.values[id].dtype) ||
        is_inside_optimizer(step, cast) || is_exact_copy(diff.target, sources[0], id))
      continue;
    // The nearest measure after it stands for its error.
    std::vector<ValueId> pending{id};
    for (size_t next = 0; next < pending.size() && next < kTolerances.audit.longest_stretch;
         ++next) {
      const auto products = diff.target.flow.products(pending[next]);
      pending.insert(pending.end(), products.begin(), products.end());
      const Link* link = diff.nearest_link(pending[next]);
      if (link == nullptr) continue;
      Suspect& suspect = assessment.suspects.emplace_back();
      suspect.call = cast;
      suspect.link = link;
      suspect.limit = kUnbounded;
      break;
    }
  }
}

void judge_arrivals(const StepDiff& diff, Assessment& assessment) {
  ArrivalJudge judge(diff, assessment);
  for (const Link& link : diff.links()) {
    if (link.role != Link::Role::kArrival) continue;
    if (link.measure.state == Measure::State::kDifferent) judge.judge(link);
    if (!link.measure.is_known()) judge.judge_shape(link);
  }
}

}  // namespace numprobe
