#include "judge/attributes.h"

#include <algorithm>

#include "graph/synonyms.h"

namespace numprobe {
namespace {

struct Scalars {
  std::vector<const Slot*> slots;
  bool are_attributes = false;

  [[nodiscard]] const Slot* find(std::string_view name) const {
    const auto found = std::ranges::find(
        slots, common_argument(name), [](const Slot* slot) { return common_argument(slot->name); });
    return found == slots.end() ? nullptr : *found;
  }
};

Scalars scalars_within(const Graph& step, CallId module) {
  Scalars scalars;
  for (CallId id = module + 1; id < step.call_end() && step.calls[id].parent >= module; ++id) {
    const Call& call = step.calls[id];
    const bool is_listing = call.name == kAttributesCall;
    if (call.parent != module || !(is_listing || call.is_operation())) continue;
    scalars.are_attributes = scalars.are_attributes || is_listing;
    for (const Slot& slot : call.inputs) {
      if (slot.value == 0) scalars.slots.push_back(&slot);
    }
  }
  return scalars;
}

bool are_equal(const Scalar& a, const Scalar& b) {
  const auto first = as_number(a);
  const auto second = as_number(b);
  return first && second ? static_cast<float>(*first) == static_cast<float>(*second) : a == b;
}

}  // namespace

std::vector<SlotPair> differing_attributes(const StepDiff& diff, CallId module) {
  const CallId partner = diff.pairing.golden_of[module];
  if (partner == 0) return {};
  const Scalars golden = scalars_within(diff.sides.golden, partner);
  const Scalars target = scalars_within(diff.sides.target, module);
  std::vector<SlotPair> differing;
  for (const Slot* own : target.slots) {
    const Slot* other = golden.find(own->name);
    if (other == nullptr || own != target.find(own->name) || own->name == "same_padding" ||
        !(golden.are_attributes || target.are_attributes) || are_equal(other->scalar, own->scalar))
      continue;
    const auto amounts_to = [](const Scalars& side, const Slot* mode, const Slot* sizes) {
      const Slot* same = side.find("same_padding");
      return same != nullptr && *mode->scalar == Scalar(std::string("same")) &&
             *same->scalar == *sizes->scalar;
    };
    if (!amounts_to(target, own, other) && !amounts_to(golden, other, own))
      differing.push_back({other, own});
  }
  return differing;
}

}  // namespace numprobe
