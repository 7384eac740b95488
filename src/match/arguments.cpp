#include "match/arguments.h"

#include <algorithm>
#include <cmath>

#include "graph/data_flow.h"
#include "graph/synonyms.h"
#include "graph/tolerances.h"

namespace numprobe {
namespace {

bool same_label(const Slot* a, const Slot* b) {
  return a->index == b->index &&
         (a->name == b->name || common_argument(a->name) == common_argument(b->name));
}

// A module may return its tensors bare, in a tuple or under names, and more of them in one run.
// Each pairs with the nearest of a shape that corresponds.
void pair_by_value(Sides sides, std::vector<const Slot*> goldens, std::vector<const Slot*> targets,
                   std::vector<SlotPair>& pairs) {
  constexpr size_t kMostCandidates = 16;
  const auto take = [&](const Slot* target, double tolerance, bool is_last_round) {
    auto nearest = goldens.end();
    // Of several, one must be related. A single one of its shape is the partner however far off.
    double distance = HUGE_VAL;
    size_t candidates = 0;
    for (auto golden = goldens.begin(); golden != goldens.end() && candidates < kMostCandidates;
         ++golden) {
      const Measure measure = estimate(sides, (*golden)->value, target->value);
      candidates += measure.is_known() ? 1 : 0;
      if (measure.is_known() && measure.relative() < distance)
        std::tie(nearest, distance) = std::pair(golden, measure.relative());
    }
    const bool is_only = is_last_round && candidates == 1 &&
                         std::ranges::count_if(targets, [&](const Slot* other) {
                           return correspond(sides.target.values[other->value].shape(),
                                             sides.target.values[target->value].shape());
                         }) == 1;
    if (!is_only && distance > tolerance) return false;
    pairs.push_back({*nearest, target});
    goldens.erase(nearest);
    return true;
  };
  const Tolerances::Matching& near = kTolerances.matching;
  for (const double tolerance : {near.same_result, near.near_result, near.related_result}) {
    std::vector<const Slot*> left;
    for (const Slot* target : targets) {
      if (!take(target, tolerance, tolerance == near.related_result)) left.push_back(target);
    }
    targets = std::move(left);
  }
}

std::string_view stem_of(const Slot& slot) { return slot.name.substr(0, slot.name.find('.')); }

enum class PairBy : uint8_t { kPosition, kLabel, kLabelOrValue };

std::vector<SlotPair> pair_tensors(Sides sides, const std::vector<Slot>& golden_slots,
                                   const std::vector<Slot>& target_slots, PairBy rule) {
  std::vector<const Slot*> goldens = tensors_in(golden_slots);
  std::vector<const Slot*> targets = tensors_in(target_slots);
  std::vector<SlotPair> pairs;

  std::erase_if(goldens, [&](const Slot* slot) { return is_scratch(sides.golden, slot->value); });
  std::erase_if(targets, [&](const Slot* slot) { return is_scratch(sides.target, slot->value); });
  const auto is_unnamed = [](const Slot* slot) { return slot->name == kUnnamed; };
  if (std::ranges::any_of(goldens, is_unnamed) || std::ranges::any_of(targets, is_unnamed)) {
    pair_by_value(sides, goldens, targets, pairs);
    return pairs;
  }
  const bool by_position = (rule == PairBy::kPosition && goldens.size() == targets.size()) ||
                           std::ranges::equal(goldens, targets, same_label);
  // A position in a tuple means nothing if the tuples have other lengths.
  const bool has_positions = rule == PairBy::kLabelOrValue && goldens.size() != targets.size();
  if (!by_position) {
    std::erase_if(targets, [&](const Slot* target) {
      const auto golden =
          std::ranges::find_if(goldens, [&](auto* slot) { return same_label(slot, target); });
      if (golden == goldens.end() || (has_positions && target->index != 0)) return false;
      pairs.push_back({*golden, target});
      goldens.erase(golden);
      return true;
    });
    if (rule == PairBy::kLabelOrValue) pair_by_value(sides, goldens, targets, pairs);
    if (rule == PairBy::kLabelOrValue || goldens.size() != targets.size()) return pairs;
  }
  for (size_t i = 0; i < goldens.size(); ++i) {
    const Value& golden = sides.golden.values[goldens[i]->value];
    if (by_position || golden.shape() == sides.target.values[targets[i]->value].shape()) {
      pairs.push_back({goldens[i], targets[i]});
    }
  }
  return pairs;
}

double mismatch(Sides sides, const Slot* golden, const Slot* target) {
  const Measure measure = estimate(sides, golden->value, target->value);
  if (measure.is_known()) return std::min(measure.relative(), 1.0);
  const bool same_shape =
      sides.golden.values[golden->value].shape() == sides.target.values[target->value].shape();
  return same_shape ? 0.5 : 2;
}

}  // namespace

bool have_other_conventions(Sides sides, const Call& golden, const Call& target) {
  return target.is_operation() &&
         sides.golden.op(golden).convention != sides.target.op(target).convention;
}

std::vector<SlotPair> paired_inputs(Sides sides, const Call& golden, const Call& target) {
  // An exporter gives names of its own to a model's inputs.
  const bool is_exported = golden.has(kFromMetadata) || target.has(kFromMetadata);
  std::vector<SlotPair> pairs = pair_tensors(sides, golden.inputs, target.inputs,
                                             target.is_operation() ? PairBy::kPosition
                                             : is_exported         ? PairBy::kLabelOrValue
                                                                   : PairBy::kLabel);
  if (!pairs.empty() && scatters_into_new_memory(sides.target, target)) pairs.erase(pairs.begin());
  // Conventions disagree on whether a table comes before its indices.
  const bool may_swap =
      sides.target.op(target).has(kCommutative) || have_other_conventions(sides, golden, target);
  if (pairs.size() == 2 && target.is_operation() && may_swap) {
    const auto cost = [&](size_t first, size_t second) {
      return mismatch(sides, pairs[first].golden, pairs[0].target) +
             mismatch(sides, pairs[second].golden, pairs[1].target);
    };
    const double straight = cost(0, 1);
    if (straight > 0 && cost(1, 0) < straight / 2) std::swap(pairs[0].golden, pairs[1].golden);
  }
  return pairs;
}

std::vector<SlotPair> paired_outputs(Sides sides, const Call& golden, const Call& target) {
  if (have_other_conventions(sides, golden, target)) {
    // What else an operator returns serves its own backward.
    if (golden.outputs.empty() || target.outputs.empty() || golden.outputs[0].value == 0 ||
        target.outputs[0].value == 0)
      return {};
    return {{golden.outputs.data(), target.outputs.data()}};
  }
  // Sources that name the results of a backward function differently do not show the same ones.
  // Its gradients are then measured where the next call takes them.
  if (target.kind == CallKind::kRegion && target.phase == Phase::kBackward &&
      sides.target.has_inferred_edges && !golden.outputs.empty() && !target.outputs.empty() &&
      stem_of(golden.outputs[0]) != stem_of(target.outputs[0]))
    return {};
  const bool is_returned = (target.kind == CallKind::kModule || target.kind == CallKind::kSaved) &&
                           target.phase != Phase::kBackward;
  return pair_tensors(sides, golden.outputs, target.outputs,
                      target.is_operation() ? PairBy::kPosition
                      : is_returned         ? PairBy::kLabelOrValue
                                            : PairBy::kLabel);
}

std::vector<SlotPair> differing_scalars(Sides sides, const Call& golden, const Call& target) {
  std::vector<SlotPair> differing;
  for (size_t i = 0; i < target.inputs.size(); ++i) {
    const Slot& slot = target.inputs[i];
    if (slot.value != 0 || std::holds_alternative<Setting>(*slot.scalar)) continue;
    const bool is_aligned = i < golden.inputs.size() && golden.inputs[i].index == slot.index &&
                            golden.inputs[i].name == slot.name;
    const Slot* other =
        is_aligned ? &golden.inputs[i] : find_slot(golden.inputs, slot.name, slot.index);
    if (other == nullptr && have_other_conventions(sides, golden, target)) {
      const auto synonym = std::ranges::find_if(
          golden.inputs, [&](const Slot& own) { return same_label(&own, &slot); });
      if (synonym != golden.inputs.end()) other = &*synonym;
    }
    if (other == nullptr || other->value != 0 || *other->scalar == *slot.scalar) continue;
    const Slot* same = find_slot(target.inputs, "same_padding");
    if (same != nullptr && *slot.scalar == Scalar(std::string("same")) &&
        *same->scalar == *other->scalar)
      continue;
    const auto a = as_number(other->scalar);
    const auto b = as_number(slot.scalar);
    if (a && b && (*a == *b || (std::isnan(*a) && std::isnan(*b)))) continue;
    // Another source may keep its numbers in float32.
    if (a && b && static_cast<float>(*a) == static_cast<float>(*b) &&
        (std::holds_alternative<double>(*slot.scalar) ||
         std::holds_alternative<double>(*other->scalar)) &&
        have_other_conventions(sides, golden, target))
      continue;
    differing.push_back({other, &slot});
  }
  return differing;
}

}  // namespace numprobe
