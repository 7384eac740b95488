#include "match/arguments.h"

#include <algorithm>
#include <cmath>

#include "graph/data_flow.h"
#include "graph/synonyms.h"

namespace numprobe {
namespace {

bool same_label(const Slot* a, const Slot* b) {
  return a->index == b->index &&
         (a->name == b->name || common_argument(a->name) == common_argument(b->name));
}

std::vector<SlotPair> pair_tensors(Sides sides, const std::vector<Slot>& golden_slots,
                                   const std::vector<Slot>& target_slots, bool by_position) {
  std::vector<const Slot*> goldens = tensors_in(golden_slots);
  std::vector<const Slot*> targets = tensors_in(target_slots);
  std::vector<SlotPair> pairs;

  by_position = (by_position && goldens.size() == targets.size()) ||
                std::ranges::equal(goldens, targets, same_label);
  if (!by_position) {
    std::erase_if(targets, [&](const Slot* target) {
      const auto golden =
          std::ranges::find_if(goldens, [&](auto* slot) { return same_label(slot, target); });
      if (golden == goldens.end()) return false;
      pairs.push_back({*golden, target});
      goldens.erase(golden);
      return true;
    });
    if (goldens.size() != targets.size()) return pairs;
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
  std::vector<SlotPair> pairs =
      pair_tensors(sides, golden.inputs, target.inputs, target.is_operation());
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
  std::vector<SlotPair> pairs =
      pair_tensors(sides, golden.outputs, target.outputs, target.is_operation());
  // Recurrent and cuDNN kernels return their scratch memory last, as bytes.
  const Value& last = sides.target.values[pairs.empty() ? 0 : pairs.back().target->value];
  if (target.is_operation() && pairs.size() > 3 && last.dtype == DType::kUInt8 &&
      last.shape().size() == 1)
    pairs.pop_back();
  return pairs;
}

std::vector<SlotPair> differing_scalars(Sides sides, const Call& golden, const Call& target) {
  std::vector<SlotPair> differing;
  for (size_t i = 0; i < target.inputs.size(); ++i) {
    const Slot& slot = target.inputs[i];
    if (slot.value != 0 || std::holds_alternative<Setting>(slot.scalar)) continue;
    const bool is_aligned = i < golden.inputs.size() && golden.inputs[i].index == slot.index &&
                            golden.inputs[i].name == slot.name;
    const Slot* other =
        is_aligned ? &golden.inputs[i] : find_slot(golden.inputs, slot.name, slot.index);
    if (other == nullptr && have_other_conventions(sides, golden, target)) {
      const auto synonym = std::ranges::find_if(
          golden.inputs, [&](const Slot& own) { return same_label(&own, &slot); });
      if (synonym != golden.inputs.end()) other = &*synonym;
    }
    if (other == nullptr || other->value != 0 || other->scalar == slot.scalar) continue;
    const Slot* same = find_slot(target.inputs, "same_padding");
    if (same != nullptr && slot.scalar == Scalar(std::string("same")) &&
        same->scalar == other->scalar)
      continue;
    const auto a = as_number(other->scalar);
    const auto b = as_number(slot.scalar);
    if (a && b && (*a == *b || (std::isnan(*a) && std::isnan(*b)))) continue;
    differing.push_back({other, &slot});
  }
  return differing;
}

}  // namespace numprobe
