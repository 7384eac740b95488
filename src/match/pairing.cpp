#include "match/pairing.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <unordered_map>
#include <utility>

#include "graph/data_flow.h"
#include "graph/recomputation.h"
#include "graph/synonyms.h"
#include "graph/tolerances.h"
#include "match/arguments.h"
#include "match/folding.h"
#include "match/module_pairing.h"
#include "match/operator_pairing.h"

namespace numprobe {
namespace {

using enum CallKind;

// One run's calls, described in the golden run's terms so that equal keys mean the same thing.
class Side {
 public:
  Side(const Graph& own, const Pairing& pairing, bool is_target)
      : step(own), originals(originals_of(own)), pairing_(pairing), is_target_(is_target) {}

  // The golden call of the pair that `id` belongs to; 0 if it is unpaired.
  [[nodiscard]] CallId pair_of(CallId id) const {
    if (is_target_) return pairing_.golden_of[id];
    return pairing_.target_of[id] != 0 ? id : 0;
  }

  [[nodiscard]] std::string module_of(const Call& call) const {
    return is_target_ ? pairing_.names.to_golden(call.module) : std::string(call.module);
  }

  [[nodiscard]] std::string state_name(const Call& call) const {
    const std::string own = qualified_name(call);
    const std::string path = is_target_ ? pairing_.names.to_golden(own) : own;
    const size_t name = path.rfind('.') + 1;
    return path.substr(0, name).append(common_argument(std::string_view(path).substr(name)));
  }

  // The innermost paired module around a call; 0 for the top.
  [[nodiscard]] CallId paired_module(CallId id) const {
    while (id != 0 && (step.calls[id].kind != kModule || pair_of(id) == 0))
      id = step.calls[id].parent;
    return pair_of(id);
  }

  const Graph& step;
  const std::vector<CallId> originals;

 private:
  const Pairing& pairing_;
  bool is_target_;
};

class Pairer {
 public:
  Pairer(Sides sides, Pairing& pairing)
      : sides_(sides),
        pairing_(pairing),
        golden_(sides.golden, pairing, false),
        target_(sides.target, pairing, true) {}

  void pair(Batches batches) {
    pair_modules(sides_, pairing_, batches);
    pair_declared_entries();
    pair_in_order([](const Side& side, CallId id) -> Key {
      const Call& call = side.step.calls[id];
      if (call.kind == kOptimizer) return "optimizer";
      if (call.kind == kSaved && call.phase != Phase::kBackward) return std::string(call.name);
      return std::nullopt;
    });
    if (pairing_.resized_target == 0 && batches == Batches::kUnknown) pair_activations();
    // A buffer of a model that only infers may be a cache. The rows show a wrong one.
    pair_state(batches == Batches::kUnknown ||
               std::ranges::count(sides_.target.calls, kBackward, &Call::kind) > 0);
    unpair_folded(sides_, pairing_);
    pair_scopes([&](const Side& side, CallId id) -> Scope {
      if (side.step.calls[id].phase != Phase::kOptimizer) return std::nullopt;
      // An update rule that is written by hand has no partner inside an optimizer.
      const CallId optimizer = side.step.enclosing(id, kOptimizer);
      // Nor have gradients that are still those of other batches.
      if (optimizer == 0 && (pairing_.resized_target != 0 || batches != Batches::kUnknown))
        return std::nullopt;
      return optimizer == 0 || side.pair_of(optimizer) != 0 ? Scope(side.pair_of(optimizer))
                                                            : std::nullopt;
    });
  }

 private:
  using Key = std::optional<std::string>;
  using Scope = std::optional<CallId>;

  void pair_declared_entries() {
    if (pairing_.names.entries.empty()) return;
    const auto is_work = [](const Call& call) { return !concerns_parameter(call.kind); };
    std::unordered_map<std::string_view, CallId> goldens;
    for (CallId id = 1; id < sides_.golden.entries.size(); ++id) {
      if (is_work(sides_.golden.calls[id])) goldens[sides_.golden.entries[id]] = id;
    }
    for (CallId id = 1; id < sides_.target.entries.size(); ++id) {
      const auto [first, last] = pairing_.names.entries.equal_range(sides_.target.entries[id]);
      bool replaces = true;
      for (const auto& [own, declared] : std::ranges::subrange(first, last)) {
        const CallId golden = goldens[declared];
        if (golden == 0 || sides_.golden.calls[golden].kind != sides_.target.calls[id].kind)
          continue;
        pairing_.golden_of[std::exchange(pairing_.target_of[golden], 0)] = 0;
        if (std::exchange(replaces, false))
          pairing_.target_of[std::exchange(pairing_.golden_of[id], 0)] = 0;
        pairing_.join(golden, id);
      }
    }
  }

  void pair_activations() {
    pair_scopes([](const Side& side, CallId id) -> Scope {
      const Call& call = side.step.calls[id];
      if (call.phase != Phase::kForward || call.has(kRecomputed)) return std::nullopt;
      return side.paired_module(id);
    });
    pair_in_order([](const Side& side, CallId id) -> Key {
      const Call& call = side.step.calls[id];
      if (call.kind != kRegion || !side.step.op(id).has(kNamed) || call.forward != 0)
        return std::nullopt;
      return side.module_of(call) + '\n' + std::string(call.name);
    });
    pair_recomputed();
    pair_backward();
  }

  // Pairs the calls with equal keys, first with first.
  void pair_in_order(const std::function<Key(const Side&, CallId)>& key_of) {
    std::unordered_map<std::string, std::deque<CallId>> waiting;
    for (CallId id = 1; id < sides_.golden.call_end(); ++id) {
      if (golden_.pair_of(id) != 0) continue;
      if (const Key key = key_of(golden_, id)) waiting[*key].push_back(id);
    }
    for (CallId id = 1; id < sides_.target.call_end() && !waiting.empty(); ++id) {
      const Key key = target_.pair_of(id) == 0 ? key_of(target_, id) : std::nullopt;
      const auto candidates = key ? waiting.find(*key) : waiting.end();
      if (candidates == waiting.end() || candidates->second.empty()) continue;
      pairing_.join(candidates->second.front(), id);
      candidates->second.pop_front();
    }
  }

  // Sorts the unpaired operators into scopes, and pairs those of each.
  void pair_scopes(const std::function<Scope(const Side&, CallId)>& scope_of) {
    std::map<CallId, OperatorLists> scopes;
    for (const Side* side : {&golden_, &target_}) {
      for (CallId id = 1; id < side->step.call_end(); ++id) {
        const Call& call = side->step.calls[id];
        if (!call.is_operation() || call.has(kAllocates) || !call.finished ||
            side->pair_of(id) != 0 || is_constant(call))
          continue;
        if (const Scope scope = scope_of(*side, id)) {
          (side == &golden_ ? scopes[*scope].golden : scopes[*scope].target).push_back(id);
        }
      }
    }
    for (const auto& [scope, lists] : scopes) pair_operators(sides_, lists, pairing_);
  }

  // A recomputed call is held against the partner of the call that it repeats, or against that
  // partner's own recomputation.
  void pair_recomputed() {
    std::unordered_map<CallId, std::deque<CallId>> repeats;
    for (CallId id = 1; id < sides_.golden.call_end(); ++id) {
      if (sides_.golden.calls[id].has(kRecomputed)) repeats[golden_.originals[id]].push_back(id);
    }
    for (CallId id = 1; id < sides_.target.call_end(); ++id) {
      if (!sides_.target.calls[id].has(kRecomputed)) continue;
      const CallId original = target_.originals[id];
      const CallId partner = pairing_.golden_of[original];
      if (partner == 0) continue;
      std::deque<CallId>& repeated = repeats[partner];
      pairing_.join(repeated.empty() ? partner : repeated.front(), id);
      if (!repeated.empty()) repeated.pop_front();
      if (pairing_.irregular.contains(original)) pairing_.irregular.insert(id);
    }
  }

  void pair_backward() {
    pair_in_order([](const Side& side, CallId id) -> Key {
      const Call& call = side.step.calls[id];
      if (call.phase != Phase::kBackward || call.is_operation() || call.kind == kGradient ||
          call.kind == kApi)
        return std::nullopt;
      if (call.kind == kBackward)
        return side.step.enclosing(id, kNode) == 0 ? Key("pass") : std::nullopt;
      if (call.forward == 0) return side.module_of(call) + '\n' + std::string(call.name);
      const CallId forward = side.pair_of(side.originals[call.forward]);
      if (forward == 0) return std::nullopt;
      const std::string label = call.outputs.empty() ? "" : slot_label(call.outputs[0]);
      return std::to_string(forward) + (call.kind == kNode ? std::string(call.name) : label);
    });
    const auto in_backward = [](const Side& side, CallId id) {
      return side.step.calls[id].phase == Phase::kBackward;
    };
    pair_scopes([&](const Side& side, CallId id) -> Scope {
      const CallId scope = side.pair_of(side.step.calls[id].parent);
      return in_backward(side, id) && scope != 0 ? Scope(scope) : std::nullopt;
    });
    const std::vector<CallId> paired_in_nodes = pairing_.golden_of;
    // What is left may have moved to another node of the same module, as sums of gradients do.
    pair_scopes([&](const Side& side, CallId id) -> Scope {
      if (!in_backward(side, id)) return std::nullopt;
      return side.paired_module(side.originals[forward_of(side.step, id)]);
    });
    for (CallId id = 1; id < sides_.target.call_end(); ++id) {
      if (in_backward(target_, id) &&
          (paired_in_nodes[id] == 0 || pairing_.irregular.contains(forward_of(sides_.target, id))))
        pairing_.irregular.insert(id);
    }
  }

  void pair_state(bool with_buffers) {
    pair_in_order([&](const Side& side, CallId id) -> Key {
      const Call& call = side.step.calls[id];
      const bool counts = call.kind == kParameter || (call.kind == kBuffer && with_buffers);
      return counts && call.phase == Phase::kForward ? Key(side.state_name(call)) : std::nullopt;
    });
    pair_state_by_use();
    pair_state_by_value();

    // Gradients and updates follow their parameter.
    std::unordered_map<std::string, std::string> golden_names;
    for (CallId id = 1; id < sides_.target.call_end(); ++id) {
      const Call& call = sides_.target.calls[id];
      if (call.kind != kParameter || pairing_.golden_of[id] == 0) continue;
      golden_names.emplace(qualified_name(call),
                           qualified_name(sides_.golden.calls[pairing_.golden_of[id]]));
    }
    const auto name_of = [&](const Side& side, const Call& call) {
      const auto renamed =
          &side == &target_ ? golden_names.find(qualified_name(call)) : golden_names.end();
      return renamed != golden_names.end() ? renamed->second : qualified_name(call);
    };
    pair_in_order([&](const Side& side, CallId id) -> Key {
      const Call& call = side.step.calls[id];
      return call.kind == kUpdate ? Key(name_of(side, call)) : std::nullopt;
    });
    // Only a step's last gradient means the same in runs that accumulate or reduce differently.
    std::unordered_map<std::string, std::pair<CallId, CallId>> last;
    for (const Side* side : {&golden_, &target_}) {
      for (CallId id = 1; id < side->step.call_end(); ++id) {
        if (side->step.calls[id].kind != kGradient) continue;
        auto& [golden, target] = last[name_of(*side, side->step.calls[id])];
        (side == &golden_ ? golden : target) = id;
      }
    }
    for (const auto& [name, calls] : last) {
      if (calls.first != 0 && calls.second != 0) pairing_.join(calls.first, calls.second);
    }
  }

  // Renamed weights are the same weights if the same operators use them.
  void pair_state_by_use() {
    const auto is_unpaired_state = [](const Side& side, CallId id) {
      const Call& call = side.step.calls[id];
      return call.is_state() && call.phase == Phase::kForward && side.pair_of(id) == 0;
    };
    bool any = false;
    for (CallId id = 1; id < sides_.target.call_end(); ++id)
      any = any || is_unpaired_state(target_, id);
    if (!any) return;
    const DataFlow golden_flow(sides_.golden);
    const DataFlow target_flow(sides_.target);
    for (CallId id = 1; id < sides_.target.call_end(); ++id) {
      const Call& call = sides_.target.calls[id];
      if (!call.is_operation() || pairing_.golden_of[id] == 0) continue;
      for (const SlotPair pair :
           paired_inputs(sides_, sides_.golden.calls[pairing_.golden_of[id]], call)) {
        const CallId golden = golden_flow.state_of(pair.golden->value);
        const CallId target = target_flow.state_of(pair.target->value);
        if (is_unpaired_state(golden_, golden) && is_unpaired_state(target_, target)) {
          pairing_.join(golden, target);
        }
      }
    }
  }

  // Where the operators do not pair, a renamed weight has the same numbers in the same module.
  void pair_state_by_value() {
    const auto is_open = [](const Side& side, CallId id) {
      const Call& call = side.step.calls[id];
      return call.kind == kParameter && call.phase == Phase::kForward && !call.outputs.empty() &&
             side.pair_of(id) == 0;
    };
    std::multimap<std::string_view, CallId> goldens;
    for (CallId id = 1; id < sides_.golden.call_end(); ++id) {
      if (is_open(golden_, id)) goldens.emplace(sides_.golden.calls[id].module, id);
    }
    for (CallId id = 1; id < sides_.target.call_end() && !goldens.empty(); ++id) {
      if (!is_open(target_, id)) continue;
      const Call& call = sides_.target.calls[id];
      const auto [first, end] = goldens.equal_range(target_.module_of(call));
      const auto same = std::find_if(first, end, [&](const auto& golden) {
        const Measure measure = estimate(
            sides_, sides_.golden.calls[golden.second].outputs[0].value, call.outputs[0].value);
        return measure.is_known() && measure.relative() <= kTolerances.matching.same_weights;
      });
      if (same != end) pairing_.join(goldens.extract(same).mapped(), id);
    }
  }

  Sides sides_;
  Pairing& pairing_;
  Side golden_;
  Side target_;
};

}  // namespace

Pairing pair_calls(Sides sides, ModuleNames names, Batches batches) {
  Pairing pairing(sides);
  pairing.names = std::move(names);
  Pairer(sides, pairing).pair(batches);
  return pairing;
}

}  // namespace numprobe
