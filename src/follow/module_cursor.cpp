#include "follow/module_cursor.h"

#include <algorithm>
#include <cmath>

#include "graph/synonyms.h"
#include "match/arguments.h"

namespace numprobe {

Pairing ModuleCursor::pair_model(const Graph& model) {
  Pairing pairing = pair_calls({golden_.graph, model}, names_);
  names_ = pairing.names;
  for (CallId id = 1; id < model.call_end(); ++id) {
    if (model.calls[id].kind != CallKind::kModule || pairing.golden_of[id] == 0) continue;
    paired_targets_.emplace(model.calls[id].module);
    paired_goldens_.insert(golden_.graph.calls[pairing.golden_of[id]].module);
  }
  return pairing;
}

ModuleCursor::Scope ModuleCursor::enter(Scope outer, const LiveModule& module, const Graph& call,
                                        bool is_recomputed) {
  Open& around = scopes_.at(outer);
  const std::string path = names_.to_golden(module.path);
  const bool is_named = paired_targets_.contains(module.path) || !paired_goldens_.contains(path);
  const auto calls = is_named ? golden_.calls_of_module(path) : std::span<const CallId>();
  const bool starts_again = is_recomputed && around.partner == 0;
  CallId partner = starts_again ? nearest(calls, call) : next_by_path(around, calls);
  if (partner == 0 && !calls.empty() && around.partner != 0)
    partner = next_by_class(around, module.type);
  if (partner == 0) return outer;
  if (!starts_again) {
    around.taken.insert(partner);
    around.last = std::max(around.last, golden_.end_of(partner) - 1);
  }
  scopes_.push_back({partner});
  return scopes_.size() - 1;
}

CallId ModuleCursor::next_by_path(const Open& outer, std::span<const CallId> calls) const {
  const auto next = std::find_if(std::ranges::upper_bound(calls, outer.partner), calls.end(),
                                 [&](CallId id) { return !outer.taken.contains(id); });
  return next != calls.end() && *next < golden_.end_of(outer.partner) ? *next : 0;
}

// For a module that the run calls again where the golden run has another like it.
CallId ModuleCursor::next_by_class(const Open& outer, std::string_view type) const {
  for (CallId id = outer.last + 1; id < golden_.end_of(outer.partner); id = golden_.end_of(id)) {
    const Call& call = golden_.graph.calls[id];
    if (call.kind == CallKind::kModule && !paired_goldens_.contains(call.module) &&
        common_class(call.name) == common_class(type))
      return id;
  }
  return 0;
}

CallId ModuleCursor::nearest(std::span<const CallId> calls, const Graph& call) const {
  const Sides sides{golden_.graph, call};
  const auto distance = [&](CallId id) {
    double sum = 0;
    for (const SlotPair input : paired_inputs(sides, sides.golden.calls[id], call.calls[1])) {
      const Measure measure = estimate(sides, input.golden->value, input.target->value);
      sum += measure.is_known() ? measure.relative() : 1;
    }
    return sum;
  };
  return calls.empty() ? 0 : *std::ranges::min_element(calls, {}, distance);
}

CallId ModuleCursor::next_operator(Scope scope, const std::function<bool(CallId)>& suits) {
  Open& open = scopes_.at(scope);
  const std::span<const CallId> all = golden_.draws_and_choices();
  for (auto id = std::ranges::upper_bound(all, open.last);
       id != all.end() && *id < golden_.end_of(open.partner); ++id) {
    if (suits(*id)) return open.last = *id;
  }
  return 0;
}

}  // namespace numprobe
