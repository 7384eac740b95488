#include "match/operator_pairing.h"

#include <algorithm>
#include <array>
#include <limits>
#include <ranges>
#include <unordered_map>

#include "graph/fingerprint.h"
#include "graph/tolerances.h"
#include "match/arguments.h"
#include "trace/format.h"

namespace numprobe {
namespace {

constexpr double kFar = std::numeric_limits<double>::infinity();

struct Round {
  double tolerance;  // For the results' relative distance; kFar goes by data flow.
  bool same_scalars;
  bool same_result_shapes = true;
  bool same_makers = false;  // Operators of the same names have made the inputs.
};

constexpr std::array<Round, 8> kRounds{{
    {kTolerances.matching.same_result, true},
    {kTolerances.matching.near_result, true},
    {kTolerances.matching.related_result, true},
    {kTolerances.matching.near_result, false},
    {kFar, true, true, true},
    {kFar, true},
    {kFar, false},
    {kFar, false, false},
}};

// `results` is how many of the results' shapes count.
uint64_t signature(const Step& step, const Call& call, const Operator& op, size_t results) {
  uint64_t inputs = 0;  // In any order.
  for (const Slot& slot : call.inputs) {
    if (slot.value != 0) inputs += Fingerprint().add(step.values[slot.value].shape()).value();
  }
  Fingerprint key;
  key.add(op.name).add(inputs).add(op.has(kListwise) ? 1 : 0);
  for (const Slot& slot : call.outputs | std::views::take(results)) {
    key.add(step.values[slot.value].shape());
  }
  return key.value();
}

class OperatorMatcher {
 public:
  OperatorMatcher(Sides sides, const OperatorLists& lists, Pairing& pairing)
      : sides_(sides), lists_(lists), pairing_(pairing) {}

  void match() {
    group(true);
    if (is_same_sequence_) match_in_place();
    unpaired_ = std::ranges::count_if(lists_.target,
                                      [&](CallId id) { return pairing_.golden_of[id] == 0; });
    for (const Round& round : kRounds) {
      if (unpaired_ == 0) break;
      if (!round.same_result_shapes) group(false);
      for (const uint64_t key : order_) match_group(groups_[key], round);
    }
    mark_irregular();
  }

 private:
  void group(bool with_results) {
    groups_.clear();
    order_.clear();
    const bool other_conventions =
        !lists_.golden.empty() && !lists_.target.empty() &&
        have_other_conventions(sides_, sides_.golden.calls[lists_.golden[0]],
                               sides_.target.calls[lists_.target[0]]);
    const size_t results = !with_results ? 0 : other_conventions ? 1 : kMaxSlots;
    std::vector<uint64_t> golden_keys;
    std::vector<uint64_t> target_keys;
    for (const CallId id : lists_.golden) {
      const Call& call = sides_.golden.calls[id];
      golden_keys.push_back(signature(sides_.golden, call, sides_.golden.op(id), results));
      groups_[golden_keys.back()].golden.push_back(id);
    }
    for (const CallId id : lists_.target) {
      const Call& call = sides_.target.calls[id];
      const std::string_view name = pairing_.names.as_declared(call.name);
      const Operator& op =
          name == call.name ? sides_.target.op(id) : sides_.golden.operators().named(name);
      target_keys.push_back(signature(sides_.target, call, op, results));
      std::vector<CallId>& targets = groups_[target_keys.back()].target;
      if (targets.empty()) order_.push_back(target_keys.back());
      targets.push_back(id);
    }
    is_same_sequence_ = golden_keys == target_keys;
  }

  // The common case: the same program. Positions pair unless the data says that two were swapped.
  void match_in_place() {
    for (size_t i = 0; i < lists_.target.size(); ++i) {
      const Call& golden = sides_.golden.calls[lists_.golden[i]];
      const Call& target = sides_.target.calls[lists_.target[i]];
      const std::vector<SlotPair> inputs = paired_inputs(sides_, golden, target);
      const bool has_same_sources = std::ranges::all_of(inputs, [&](SlotPair pair) {
        const CallId producer = sides_.target.values[pair.target->value].producer;
        const CallId partner = pairing_.golden_of[producer];
        if (partner != 0) return partner == sides_.golden.values[pair.golden->value].producer;
        const Measure measure = estimate(sides_, pair.golden->value, pair.target->value);
        return measure.is_known() && measure.relative() <= kTolerances.matching.near_result;
      });
      if (has_same_sources && !inputs.empty() &&
          differing_scalars(sides_, golden, target).empty()) {
        pairing_.join(lists_.golden[i], lists_.target[i]);
      }
    }
  }

  void match_group(const OperatorLists& group, const Round& round) {
    constexpr std::array<ptrdiff_t, 13> kOffsets{0, 1, -1, 2, -2, 3, -3, 4, -4, 5, 6, 7, 8};
    const auto size = static_cast<ptrdiff_t>(group.golden.size());
    ptrdiff_t expected = 0;
    for (const CallId target : group.target) {
      if (pairing_.golden_of[target] == 0) {
        double best = kFar;
        CallId partner = 0;
        for (const ptrdiff_t offset : kOffsets) {
          const ptrdiff_t position = std::min(expected, size - 1) + offset;
          if (position < 0 || position >= size || best == 0) continue;
          const CallId golden = group.golden[static_cast<size_t>(position)];
          if (pairing_.target_of[golden] != 0) continue;
          // A candidate further from the expected place must be clearly better.
          const double candidate = cost(golden, target, round);
          if (candidate >= best * kTolerances.matching.clearly_nearer) continue;
          best = candidate;
          partner = golden;
        }
        if (partner != 0) {
          pairing_.join(partner, target);
          --unpaired_;
        }
      }
      const CallId partner = pairing_.golden_of[target];
      if (partner != 0)
        expected = std::ranges::lower_bound(group.golden, partner) - group.golden.begin();
      ++expected;
    }
  }

  // Lower is better; kFar refuses.
  [[nodiscard]] double cost(CallId golden_id, CallId target_id, const Round& round) const {
    const Call& golden = sides_.golden.calls[golden_id];
    const Call& target = sides_.target.calls[target_id];
    if (round.same_scalars && !differing_scalars(sides_, golden, target).empty()) return kFar;
    const std::vector<SlotPair> inputs = paired_inputs(sides_, golden, target);
    if (round.tolerance < kFar) {
      double distance = farthest(paired_outputs(sides_, golden, target));

      const bool is_small = !target.outputs.empty() &&
                            element_count(sides_.target.values[target.outputs[0].value].shape()) <
                                kTolerances.matching.few_elements;
      if (distance < 0 || is_small) distance = std::max(distance, farthest(inputs));
      return distance >= 0 && distance <= round.tolerance ? distance : kFar;
    }
    const auto has_same_maker = [&](SlotPair pair) {
      return sides_.golden.op(sides_.golden.values[pair.golden->value].producer).name ==
             sides_.target.op(sides_.target.values[pair.target->value].producer).name;
    };
    if (round.same_makers && !std::ranges::all_of(inputs, has_same_maker)) return kFar;
    const auto unrelated =
        std::ranges::count_if(inputs, [&](SlotPair pair) { return !are_related(pair); });
    const bool is_elsewhere = pairing_.names.to_golden(target.module) != golden.module;
    const bool has_evidence =
        round.same_result_shapes
            ? is_same_sequence_ || unrelated < std::max<ptrdiff_t>(std::ssize(inputs), 1)
            : unrelated == 0 && !inputs.empty() && !target.has(kView);
    return has_evidence ? static_cast<double>(unrelated) + (is_elsewhere ? 0.5 : 0) : kFar;
  }

  // The largest relative distance among the pairs, or -1 if none can be measured. Indices count
  // only if there is nothing else, as a tie moves them far.
  [[nodiscard]] double farthest(const std::vector<SlotPair>& pairs) const {
    double distance = -1;
    for (const auto& [golden, target] : pairs) {
      if (distance >= 0 && !is_inexact(sides_.target.values[target->value].dtype)) continue;
      const Measure measure = estimate(sides_, golden->value, target->value);
      if (measure.is_known())
        distance = std::max(distance, measure.specials_differ ? 1 : measure.relative());
    }
    return distance;
  }

  [[nodiscard]] bool are_related(SlotPair pair) const {
    const Measure measure = estimate(sides_, pair.golden->value, pair.target->value);
    if (measure.is_known() && measure.relative() <= kTolerances.matching.related_result)
      return true;
    const CallId golden = sides_.golden.values[pair.golden->value].producer;
    const CallId target = sides_.target.values[pair.target->value].producer;
    if (golden == 0 || target == 0) return golden == target;
    if (pairing_.golden_of[target] == golden) return true;
    // Operators in other scopes may not be paired yet, and an extra one may lie between.
    return pairing_.names.to_golden(sides_.target.calls[target].module) ==
               sides_.golden.calls[golden].module &&
           (pairing_.golden_of[target] == 0 || pairing_.target_of[golden] == 0);
  }

  void mark_irregular() {
    const auto computes = [](const Graph& step, CallId id) {
      return !step.calls[id].has(kView) && !step.op(id).has(kTransfer);
    };
    size_t differences = 0;
    for (const CallId id : lists_.golden) {
      if (pairing_.target_of[id] == 0 && computes(sides_.golden, id)) differences += 2;
    }
    for (const CallId id : lists_.target) {
      const Call& call = sides_.target.calls[id];
      const CallId golden = pairing_.golden_of[id];
      if (golden == 0) {
        if (computes(sides_.target, id)) differences += 2;
      } else if (!differing_scalars(sides_, sides_.golden.calls[golden], call).empty()) {
        ++differences;
      }
    }
    if (differences > 1) pairing_.irregular.insert(lists_.target.begin(), lists_.target.end());
  }

  Sides sides_;
  const OperatorLists& lists_;
  Pairing& pairing_;
  std::unordered_map<uint64_t, OperatorLists> groups_;
  std::vector<uint64_t> order_;
  bool is_same_sequence_ = false;
  ptrdiff_t unpaired_ = 0;
};

}  // namespace

void pair_operators(Sides sides, const OperatorLists& lists, Pairing& pairing) {
  OperatorMatcher(sides, lists, pairing).match();
}

}  // namespace numprobe
