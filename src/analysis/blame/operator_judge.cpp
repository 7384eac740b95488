#include <algorithm>
#include <cmath>

#include "analysis/blame/gain_test.h"
#include "analysis/blame/suspect.h"
#include "analysis/operator_kind.h"
#include "analysis/vocabulary.h"

namespace numprobe {
namespace {

// A number that stands for "as low as this dtype goes" or "as small", and so differs by dtype.
bool is_type_limit(double number, DType dtype) {
  const DTypeInfo& type = info(dtype);
  number = std::abs(number);
  return number >= 9900 || number == type.smallest || number == 2 * type.roundoff;
}

// Sorts the scalars that differ between two calls by what they mean for the verdict.
struct ScalarDifferences {
  std::vector<SlotPair> decisive;  // They change the function, however little.
  std::vector<SlotPair> other;     // Such as -1 for the last axis: only the result tells.
  double rounding = 0;             // The relative size of those that differ by rounding.
};

class OperatorJudge {
 public:
  OperatorJudge(const Evidence& evidence, Charges& charges)
      : evidence_(evidence), sides_(evidence.sides), charges_(charges) {}

  void judge_all() {
    for (CallId id = 1; id < sides_.target.call_end(); ++id) {
      if (sides_.target.calls[id].is_operation() && evidence_.pairing.golden_of[id] != 0) judge(id);
    }
  }

 private:
  void judge(CallId id) {
    const Call& target = sides_.target.calls[id];
    const Call& golden = evidence_.partner_of(id);
    const std::vector<SlotPair> inputs = paired_inputs(sides_, golden, target);
    if (base_name(target.name) == "_local_scalar_dense" && !inputs.empty()) {
      host_error_ = std::max(host_error_, largest_relative(inputs));
    }
    const bool in_optimizer = is_inside_optimizer(sides_.target, id);
    const ScalarDifferences scalars = sort_scalars(golden, target);
    if (in_optimizer && !(scalars.decisive.empty() && scalars.other.empty())) return;

    const double error_in = largest_relative(inputs);
    std::optional<Suspect> suspect;
    for (const SlotPair output : paired_outputs(sides_, golden, target)) {
      const Link* link = evidence_.link_of(output);
      if (link == nullptr || link->role != Link::Role::kResult || link->call != id) continue;
      std::optional<Suspect> own = judge_output(*link, output, inputs, scalars, error_in);
      if (own && !suspect && (!in_optimizer || own->error_in == 0)) suspect = std::move(own);
    }
    if (suspect) charges_.suspects.push_back(std::move(*suspect));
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
    suspect.limit = std::max(allowance.limit, evidence_.noise_limit(link));
    charges_.note(evidence_, link, suspect.error_in, suspect.limit);
    if (is_identical) return std::nullopt;

    suspect.is_off_in_size =
        !evidence_.exceeds(link, suspect.limit) && is_off_in_size(link, inputs, allowance);
    const bool is_unexplained = evidence_.exceeds(link, suspect.limit) || suspect.is_off_in_size;
    // Where work is regrouped, another input may make up for another argument.
    const bool is_made_up_for = error_in > 0.1 && evidence_.pairing.irregular.contains(link.call);
    if (!is_unexplained &&
        (scalars.decisive.empty() || link.measure.error() == 0 || is_made_up_for)) {
      return amplified_rounding(std::move(suspect));
    }
    if (!suspect.scalars.empty()) {
      suspect.cause = Cause::kArgument;
      suspect.must_persist = is_unexplained && (scalars.decisive.empty() ||
                                                evidence_.pairing.irregular.contains(link.call));
      return suspect;
    }
    return find_cause(std::move(suspect), inputs);
  }

  [[nodiscard]] bool is_off_in_size(const Link& link, const std::vector<SlotPair>& inputs,
                                    Allowance allowance) const {
    if (!keeps_gain(sides_.target.calls[link.call]) || link.measure.scale == 0) return false;
    std::vector<const Link*> links(inputs.size());
    std::ranges::transform(inputs, links.begin(),
                           [&](SlotPair input) { return evidence_.link_of(input); });
    return has_unexplained_gain(evidence_, link, links, allowance.typical / link.measure.scale);
  }

  [[nodiscard]] Suspect find_cause(Suspect suspect, std::vector<SlotPair> inputs) const {
    const Call& call = sides_.target.calls[suspect.call];
    std::erase_if(inputs, [&](SlotPair input) {
      return estimate(sides_, input.golden->value, input.target->value).is_known();
    });
    if (!inputs.empty() && blame_what_precedes(evidence_, inputs, suspect)) return suspect;
    const Slot* dropout = find_slot(call.inputs, "dropout_p");
    if (suspect.link->measure.specials_differ) {
      // An overflow that a later operator saturates away is rounding too.
      suspect.cause = Cause::kNonFinite;
      suspect.must_persist = !evidence_.circumstances.exact;
      return suspect;
    }
    if (call.has(kRandom) && (dropout == nullptr || as_number(dropout->scalar) > 0)) {
      suspect.cause = Cause::kRandom;
    }
    // An optional argument that only one run passes is a difference in structure.
    suspect.must_persist = evidence_.pairing.irregular.contains(suspect.call) &&
                           call.inputs.size() != evidence_.partner_of(suspect.call).inputs.size();
    return suspect;
  }

  [[nodiscard]] Allowance allowance_of(const Link& link, SlotPair output,
                                       const std::vector<SlotPair>& inputs,
                                       const ScalarDifferences& scalars) const {
    const Call& target = sides_.target.calls[link.call];
    if (target.kind == CallKind::kCollective) {
      const double error = evidence_.target.collective_error(link.call, link.target);
      const bool must_be_exact =
          evidence_.circumstances.exact && error < kUnbounded && largest_relative(inputs) == 0;
      return {error, must_be_exact ? 0 : 3 * error};
    }
    OperatorResult result =
        evidence_.golden.describe(evidence_.pairing.golden_of[link.call], *output.golden);
    result.output_type = coarser(result.output_type, sides_.target.values[link.target].dtype);
    result.coarsest = coarser(result.coarsest, coarsest_type(sides_.target, target));
    result.scalar_error = scalars.rounding;
    const std::vector<const Slot*> slots = inputs_for(result.call, result.output);
    bool all_identical = true;
    for (size_t i = 0; i < slots.size(); ++i) {
      const auto pair = std::ranges::find(inputs, slots[i], &SlotPair::golden);
      result.inputs[i].error = pair != inputs.end() ? evidence_.error_of(*pair)
                                                    : evidence_.golden.error(slots[i]->value);
      all_identical = all_identical && result.inputs[i].error == 0;
    }
    if (evidence_.circumstances.exact) return {0, all_identical ? 0 : kUnbounded};
    // A cast may turn a mask into -Inf, or a large number into a mask.
    if (link.measure.specials_differ && is_transfer(target.name) && has_masks(link))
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
    if (evidence_.circumstances.layouts_differ) return false;
    const bool indices_agree = std::ranges::all_of(inputs, [&](SlotPair input) {
      return is_inexact(sides_.target.values[input.target->value].dtype) ||
             evidence_.error_of(input) == 0;
    });
    return indices_agree && !correspond(sides_.golden.values[link.golden].shape(),
                                        sides_.target.values[link.target].shape());
  }

  // An angle held in a type whose steps at that size are a good part of a turn is rounding in name
  // only. The blame goes to the first operator of the module that gives such a number.
  [[nodiscard]] std::optional<Suspect> amplified_rounding(Suspect suspect) const {
    constexpr double kCoarseRadians = 0.5;
    constexpr double kVisibleError = 0.02;
    const Step& step = sides_.target;
    const Call& call = step.calls[suspect.call];
    if (kind_of(call.name) != OperatorKind::kPeriodic ||
        suspect.link->measure.relative() < kVisibleError ||
        suspect.link->measure.error() <= evidence_.noise_limit(*suspect.link)) {
      return std::nullopt;
    }
    const DType golden_type = coarsest_type(sides_.golden, evidence_.partner_of(suspect.call));
    ValueId first = 0;
    std::vector<ValueId> pending{suspect.link->target};
    for (size_t next = 0; next < pending.size() && next < 256; ++next) {
      const Value& value = step.values[pending[next]];
      const Call& producer = step.calls[value.producer];
      if (!producer.is_operation() || producer.parent != call.parent) continue;
      const double roundoff = info(value.dtype).roundoff;
      if (!producer.has(kView) && roundoff > info(golden_type).roundoff &&
          roundoff * evidence_.target.size(pending[next]).peak >= kCoarseRadians) {
        first = first == 0 ? pending[next] : std::min(first, pending[next]);
      }
      for (const ValueId source : evidence_.target.flow.sources(pending[next]))
        pending.push_back(source);
    }
    if (first == 0) return std::nullopt;
    suspect.cause = Cause::kPrecision;
    suspect.call = step.values[first].producer;
    return suspect;
  }

  // Statistics often cannot tell, as a sum over either axis has the same mean.
  [[nodiscard]] bool is_other_axis(SlotPair pair, const Call& call) const {
    const auto* a = std::get_if<int64_t>(&pair.golden->scalar);
    const auto* b = std::get_if<int64_t>(&pair.target->scalar);
    const auto axes = std::ssize(sides_.target.values[call.inputs.front().value].shape());
    return pair.target->name == "dim" && a != nullptr && b != nullptr && std::abs(*a - *b) != axes;
  }

  [[nodiscard]] ScalarDifferences sort_scalars(const Call& golden, const Call& target) const {
    ScalarDifferences sorted;
    const DType golden_type = coarsest_type(sides_.golden, golden);
    const DType target_type = coarsest_type(sides_.target, target);
    for (const SlotPair pair : differing_scalars(golden, target)) {
      const auto a = as_number(pair.golden->scalar);
      const auto b = as_number(pair.target->scalar);
      const std::string_view name = pair.target->name;
      const bool is_operand = std::holds_alternative<double>(pair.golden->scalar) ||
                              std::holds_alternative<double>(pair.target->scalar) ||
                              name == "other" || name == "alpha" || name == "exponent" ||
                              name == "correction";
      if (!a || !b || !is_operand) {
        const bool is_mode = (std::holds_alternative<std::string>(pair.target->scalar) &&
                              std::holds_alternative<std::string>(pair.golden->scalar)) ||
                             (is_api(target.name) && is_other_axis(pair, target)) ||
                             name == "largest" || name == "descending";
        (is_mode ? sorted.decisive : sorted.other).push_back(pair);
        continue;
      }
      // A number that was read from a tensor brings that tensor's error along.
      const double relative = std::abs(*a - *b) / std::max(std::abs(*a), std::abs(*b));
      const DTypeInfo& type = info(coarser(golden_type, target_type));
      // A subnormal number, as 1e-5 is in float16, has fewer digits.
      const double rounding = std::clamp(type.roundoff * type.smallest / std::abs(*a),
                                         type.roundoff, std::max(type.roundoff, 0.05));
      if (relative <= std::max(rounding, 8 * host_error_) && !evidence_.circumstances.exact) {
        sorted.rounding += relative;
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
      const double norm = std::max(evidence_.golden.size(input.golden->value).norm,
                                   evidence_.target.size(input.target->value).norm);
      if (norm > 0) largest = std::max(largest, std::min(evidence_.error_of(input) / norm, 2.0));
    }
    return largest;
  }

  const Evidence& evidence_;
  Sides sides_;
  Charges& charges_;
  double host_error_ = 0;  // The largest relative error of a tensor read as a number so far.
};

}  // namespace

void judge_operators(const Evidence& evidence, Charges& charges) {
  OperatorJudge(evidence, charges).judge_all();
}

}  // namespace numprobe
