#include <algorithm>
#include <cmath>

#include "graph/tolerances.h"
#include "judge/assessment.h"
#include "judge/host_numbers.h"
#include "judge/norm_test.h"

namespace numprobe {
namespace {

// Sorts the scalars that differ between two calls by what they mean for the verdict.
struct ScalarDifferences {
  std::vector<SlotPair> decisive;  // They change the function, however little.
  std::vector<SlotPair> other;     // Such as -1 for the last axis: only the result tells.
  double rounding = 0;             // The relative size of those that differ by rounding.
};

class OperatorJudge {
 public:
  OperatorJudge(const StepDiff& diff, Assessment& assessment)
      : diff_(diff), sides_(diff.sides), assessment_(assessment) {}

  void judge_all() {
    for (CallId id = 1; id < sides_.target.call_end(); ++id) {
      if (!sides_.target.calls[id].is_operation()) continue;
      for (const CallId partner : diff_.pairing.partners_of(id)) judge(partner, id);
    }
  }

 private:
  void judge(CallId partner, CallId id) {
    const Call& target = sides_.target.calls[id];
    const Call& golden = sides_.golden.calls[partner];
    const std::vector<SlotPair> inputs = paired_inputs(sides_, golden, target);
    if (sides_.target.op(id).has(kReadsToHost) && !inputs.empty()) host_numbers_.add(id, inputs[0]);
    const bool in_optimizer = is_inside_optimizer(sides_.target, id);
    const ScalarDifferences scalars = sort_scalars(golden, id);
    if (in_optimizer && !(scalars.decisive.empty() && scalars.other.empty())) return;

    const double error_in = largest_relative(inputs);
    std::optional<Suspect> suspect;
    for (const SlotPair output : paired_outputs(sides_, golden, target)) {
      const Link* link = diff_.link_of(output);
      if (link == nullptr || link->role != Link::Role::kResult || link->call != id) continue;
      std::optional<Suspect> own = judge_output(*link, output, inputs, scalars, error_in);
      if (own && !suspect && (!in_optimizer || own->error_in == 0)) suspect = std::move(own);
    }
    if (suspect) assessment_.suspects.push_back(std::move(*suspect));
  }

  std::optional<Suspect> judge_output(const Link& link, SlotPair output,
                                      const std::vector<SlotPair>& inputs,
                                      const ScalarDifferences& scalars, double error_in) {
    Suspect suspect;
    suspect.call = link.call;
    suspect.link = &link;
    suspect.error_in = error_in;
    suspect.scalars = scalars.decisive.empty() ? scalars.other : scalars.decisive;
    if (!link.measure.is_known()) {
      if (!has_other_shape(link, inputs)) return std::nullopt;
      suspect.cause = Cause::kShape;
      suspect.must_persist = true;
      return suspect;
    }
    const bool is_identical = link.measure.state == Measure::State::kIdentical;
    const Allowance allowance =
        is_identical ? Allowance{} : allowance_of(link, output, inputs, scalars);
    suspect.limit = std::max(allowance.limit, diff_.noise_limit(link));
    assessment_.note(diff_, link,
                     {suspect.error_in, suspect.limit, allowance.first_order, allowance.typical});
    // A draw that followed the golden one hides what its own arguments would have made.
    if (diff_.context.is_followed && sides_.target.calls[link.call].has(kRandom) &&
        !scalars.decisive.empty()) {
      suspect.cause = Cause::kArgument;
      return suspect;
    }
    if (is_identical) return std::nullopt;

    suspect.has_wrong_norm =
        !diff_.exceeds(link, suspect.limit) && has_wrong_norm(link, inputs, allowance);
    const bool is_unexplained = diff_.exceeds(link, suspect.limit) || suspect.has_wrong_norm;
    // Where work is regrouped, another input may make up for another argument.
    const bool is_made_up_for = error_in > kTolerances.blame.compensating_inputs &&
                                diff_.pairing.irregular.contains(link.call);
    if (!is_unexplained &&
        (scalars.decisive.empty() || link.measure.error() == 0 || is_made_up_for)) {
      return amplified_rounding(std::move(suspect));
    }
    if (!suspect.scalars.empty()) {
      suspect.cause = Cause::kArgument;
      suspect.must_persist = is_unexplained && (scalars.decisive.empty() ||
                                                diff_.pairing.irregular.contains(link.call));
      return suspect;
    }
    return find_cause(std::move(suspect), inputs);
  }

  [[nodiscard]] bool has_wrong_norm(const Link& link, std::vector<SlotPair> inputs,
                                    Allowance allowance) const {
    if (link.measure.scale == 0) return false;
    if (diff_.context.follows_all())
      std::erase_if(inputs, [](SlotPair input) { return is_saved_mean(input.target->name); });
    std::vector<const Link*> links(inputs.size());
    std::ranges::transform(inputs, links.begin(),
                           [&](SlotPair input) { return diff_.link_of(input); });
    // Whatever an operator does, 16-bit rounding does not scale its result. An approximation in
    // float32 may, and there the limit is tight enough.
    Weighting weighting = weighting_of(sides_.target, link.call);
    const Call& call = sides_.target.calls[link.call];
    const double fresh = diff_.context.follows_all()
                             ? kTolerances.following.fresh_roundings * diff_.roundoff(link)
                             : 0;
    if (weighting == Weighting::kUnknown && !inputs.empty() && largest_relative(inputs) <= fresh &&
        link.slot == call.outputs.data() && diff_.roundoff(link) > info(DType::kFloat32).roundoff)
      weighting = Weighting::kWeighted;
    return has_unexplained_norm(diff_, link, links, allowance.typical / link.measure.scale,
                                weighting);
  }

  // Paired calls, whose results were judged, may each save something else for their backward.
  [[nodiscard]] bool is_saved_by_partners(SlotPair input) const {
    const CallId producer = sides_.target.values[input.target->value].producer;
    const CallId partner = diff_.pairing.golden_of[producer];
    return partner != 0 && partner == sides_.golden.values[input.golden->value].producer &&
           sides_.target.op(producer).kind == OperatorKind::kNormalization;
  }

  [[nodiscard]] Suspect find_cause(Suspect suspect, std::vector<SlotPair> inputs) const {
    const Call& call = sides_.target.calls[suspect.call];
    std::erase_if(inputs, [&](SlotPair input) {
      return estimate(sides_, input.golden->value, input.target->value).is_known() ||
             is_saved_by_partners(input);
    });
    if (!inputs.empty() && blame_what_precedes(diff_, inputs, suspect)) return suspect;
    if (suspect.link->measure.specials_differ) {
      // An overflow that a later operator saturates away is rounding too.
      suspect.cause = Cause::kNonFinite;
      suspect.must_persist = !diff_.context.exact;
      return suspect;
    }
    if (call.has(kRandom)) suspect.cause = Cause::kRandom;
    // An optional argument that only one run passes is a difference in structure.
    suspect.must_persist = diff_.pairing.irregular.contains(suspect.call) &&
                           call.inputs.size() != diff_.partner_of(suspect.call).inputs.size();
    return suspect;
  }

  [[nodiscard]] Allowance allowance_of(const Link& link, SlotPair output,
                                       const std::vector<SlotPair>& inputs,
                                       const ScalarDifferences& scalars) const {
    const Call& target = sides_.target.calls[link.call];
    if (target.kind == CallKind::kCollective) {
      const double error = diff_.target.collective_error(link.call, link.target);
      const bool must_be_exact =
          diff_.context.exact && error < kUnbounded && largest_relative(inputs) == 0;
      return {error, must_be_exact ? 0 : kTolerances.propagation.collective_margin * error};
    }
    OperatorResult result =
        diff_.golden.describe(sides_.golden.values[link.golden].producer, *output.golden);
    result.output_type = coarser(result.output_type, sides_.target.values[link.target].dtype);
    result.coarsest = coarser(result.coarsest, coarsest_type(sides_.target, target));
    result.scalar_error = scalars.rounding;
    result.is_followed = diff_.context.follows_all();
    const Summary* ours = sides_.golden.statistics_of(link.golden);
    const Summary* theirs = sides_.target.statistics_of(link.target);
    result.has_same_zeros = ours != nullptr && theirs != nullptr && !ours->excerpt &&
                            ours->zeros > 0 && ours->zeros == theirs->zeros;
    const std::vector<const Slot*> slots = inputs_for(result.step, result.call, result.output);
    bool all_identical = true;
    for (size_t i = 0; i < slots.size(); ++i) {
      const auto pair = std::ranges::find(inputs, slots[i], &SlotPair::golden);
      result.inputs[i].error =
          pair != inputs.end() ? diff_.error_of(*pair) : diff_.golden.error(slots[i]->value);
      const ValueId own = pair != inputs.end() ? pair->target->value : 0;
      result.inputs[i].is_cast = sides_.target.replacement_of(own) != 0;
      all_identical = all_identical && result.inputs[i].error == 0;
    }
    if (diff_.context.exact) return {0, all_identical ? 0 : kUnbounded};
    // A cast may turn a mask into -Inf, or a large number into a mask.
    if (link.measure.specials_differ && sides_.target.op(target).has(kTransfer) && has_masks(link))
      return {kUnbounded, kUnbounded};
    return allowance_for(result);
  }

  [[nodiscard]] bool has_masks(const Link& link) const {
    const Summary* golden = sides_.golden.statistics_of(link.golden);
    const Summary* target = sides_.target.statistics_of(link.target);
    return golden->masks + target->masks > 0 &&
           golden->nans + golden->positive_infs == target->nans + target->positive_infs;
  }

  [[nodiscard]] bool has_other_shape(const Link& link, const std::vector<SlotPair>& inputs) const {
    if (diff_.context.layouts_differ) return false;
    const bool indices_agree = std::ranges::all_of(inputs, [&](SlotPair input) {
      return is_inexact(sides_.target.values[input.target->value].dtype) ||
             diff_.error_of(input) == 0;
    });
    return indices_agree && !correspond(sides_.golden.values[link.golden].shape(),
                                        sides_.target.values[link.target].shape());
  }

  // An angle in a dtype whose steps at that size are a good part of a turn is a fault, not
  // rounding. The blame goes to the first operator of the module that gives such a number.
  [[nodiscard]] std::optional<Suspect> amplified_rounding(Suspect suspect) const {
    const Graph& step = sides_.target;
    const Call& call = step.calls[suspect.call];
    if (step.op(call).kind != OperatorKind::kPeriodic ||
        suspect.link->measure.relative() < kTolerances.blame.coarse_sine ||
        suspect.link->measure.error() <= diff_.noise_limit(*suspect.link)) {
      return std::nullopt;
    }
    const DType golden_type = coarsest_type(sides_.golden, diff_.partner_of(suspect.call));
    ValueId first = 0;
    std::vector<ValueId> pending{suspect.link->target};
    for (size_t next = 0; next < pending.size() && next < 256; ++next) {
      const Value& value = step.values[pending[next]];
      const Call& producer = step.calls[value.producer];
      if (!producer.is_operation() || producer.parent != call.parent) continue;
      const double roundoff = info(value.dtype).roundoff;
      if (!producer.has(kView) && roundoff > info(golden_type).roundoff &&
          roundoff * diff_.target.size(pending[next]).peak >= kTolerances.blame.coarse_radians) {
        first = first == 0 ? pending[next] : std::min(first, pending[next]);
      }
      for (const ValueId source : diff_.target.flow.sources(pending[next]))
        pending.push_back(source);
    }
    if (first == 0) return std::nullopt;
    suspect.cause = Cause::kPrecision;
    suspect.call = step.values[first].producer;
    return suspect;
  }

  // Statistics often cannot tell, as a sum over either axis has the same mean.
  [[nodiscard]] bool is_other_axis(SlotPair pair, const Call& call) const {
    const auto* a = pair.golden->as<int64_t>();
    const auto* b = pair.target->as<int64_t>();
    const auto axes = std::ssize(sides_.target.values[call.inputs.front().value].shape());
    return pair.target->name == "dim" && a != nullptr && b != nullptr && std::abs(*a - *b) != axes;
  }

  [[nodiscard]] ScalarDifferences sort_scalars(const Call& golden, CallId id) const {
    const Call& target = sides_.target.calls[id];
    ScalarDifferences sorted;
    const DType golden_type = coarsest_type(sides_.golden, golden);
    const DType target_type = coarsest_type(sides_.target, target);
    for (const SlotPair pair : differing_scalars(sides_, golden, target)) {
      const auto a = as_number(pair.golden->scalar);
      const auto b = as_number(pair.target->scalar);
      const std::string_view name = pair.target->name;
      const bool is_operand = std::holds_alternative<double>(*pair.golden->scalar) ||
                              std::holds_alternative<double>(*pair.target->scalar) ||
                              name == "other" || name == "alpha" || name == "exponent" ||
                              name == "correction";
      if (!a || !b || !is_operand) {
        const bool is_mode =
            (std::holds_alternative<std::string>(*pair.target->scalar) &&
             std::holds_alternative<std::string>(*pair.golden->scalar)) ||
            (sides_.target.op(target).has(kComposite) && is_other_axis(pair, target)) ||
            name == "largest" || name == "descending";
        (is_mode ? sorted.decisive : sorted.other).push_back(pair);
        continue;
      }

      if ((differ_by_rounding(*a, *b, coarser(golden_type, target_type)) ||
           host_numbers_.explain(id, *a, *b)) &&
          !diff_.context.exact) {
        sorted.rounding += std::abs(*a - *b) / std::max(std::abs(*a), std::abs(*b));
      } else {
        const bool are_limits = is_type_limit(*a, golden_type) && is_type_limit(*b, target_type);
        (are_limits ? sorted.other : sorted.decisive).push_back(pair);
      }
    }
    return sorted;
  }

  [[nodiscard]] double largest_relative(const std::vector<SlotPair>& inputs) const {
    double largest = 0;
    for (const SlotPair input : inputs) {
      const double norm = std::max(diff_.golden.size(input.golden->value).norm,
                                   diff_.target.size(input.target->value).norm);
      if (norm > 0) largest = std::max(largest, std::min(diff_.error_of(input) / norm, 2.0));
    }
    return largest;
  }

  const StepDiff& diff_;
  Sides sides_;
  Assessment& assessment_;
  HostNumbers host_numbers_{sides_};
};

}  // namespace

void judge_operators(const StepDiff& diff, Assessment& assessment) {
  OperatorJudge(diff, assessment).judge_all();
}

}  // namespace numprobe
