#include "match/module_pairing.h"

#include <algorithm>
#include <cctype>
#include <deque>
#include <functional>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "graph/data_flow.h"
#include "graph/synonyms.h"
#include "graph/tolerances.h"

namespace numprobe {
namespace {

using Calls = std::vector<CallId>;

// All parameters below a module in one sketch, which finds the module again under any name.
struct Weights {
  int64_t count = 0;
  Sketch sketch{};

  [[nodiscard]] bool agrees_with(const Weights& other) const {
    return count > 0 && count == other.count &&
           length(sketch - other.sketch) <= kTolerances.matching.same_weights * length(sketch);
  }
};

std::string_view last_name(std::string_view path) { return path.substr(path.rfind('.') + 1); }

class ModuleTree {
 public:
  ModuleTree(const Step& step, const ModuleNames& names)
      : step_(step), names_(names), children_(step.calls.size()) {
    for (CallId id = 1; id < step.call_end(); ++id) {
      const Call& call = step.calls[id];
      if (call.kind == CallKind::kParameter && call.phase == Phase::kForward &&
          !call.outputs.empty())
        add_parameter(call);
      if (call.kind != CallKind::kModule || call.phase != Phase::kForward ||
          call.has(kRecomputed)) {
        continue;
      }
      children_[step.enclosing(call.parent, CallKind::kModule)].push_back(id);
    }
  }

  [[nodiscard]] const Call& call(CallId id) const { return step_.calls[id]; }
  [[nodiscard]] std::string_view class_of(CallId id) const {
    return common_class(names_.as_declared(call(id).name));
  }
  [[nodiscard]] const Calls& children(CallId id) const { return children_[id]; }

  [[nodiscard]] const Weights& weights(CallId id) const {
    static const Weights kNone;
    const auto found = weights_.find(call(id).module);
    return found == weights_.end() ? kNone : found->second;
  }

  // The module's path below that of the module that called it.
  [[nodiscard]] std::string_view local_name(CallId id) const {
    const std::string_view path = call(id).module;
    const std::string_view outer = call(step_.enclosing(call(id).parent, CallKind::kModule)).module;
    if (outer.empty() || !path.starts_with(outer)) return path;
    return path.substr(std::min(outer.size() + 1, path.size()));
  }

  [[nodiscard]] std::unordered_set<std::string_view> classes_within(Calls pending,
                                                                    bool with_names) const {
    std::unordered_set<std::string_view> classes;
    while (!pending.empty()) {
      const CallId id = pending.back();
      pending.pop_back();
      classes.insert(class_of(id));
      if (with_names) classes.insert(last_name(call(id).module));
      pending.insert(pending.end(), children_[id].begin(), children_[id].end());
    }
    return classes;
  }

 private:
  void add_parameter(const Call& parameter) {
    const Summary* summary = step_.values[parameter.outputs[0].value].summary.get();
    if (summary == nullptr) return;
    for (const std::string_view path : paths_around(parameter.module)) {
      Weights& weights = weights_[path];
      weights.count += summary->count;
      weights.sketch = weights.sketch + summary->sketch;
    }
  }

  const Step& step_;
  const ModuleNames& names_;
  std::vector<Calls> children_;
  std::unordered_map<std::string_view, Weights> weights_;
};

// Positions in a Sequential shift when a layer is inserted; names do not.
bool is_named(std::string_view path) {
  return !path.empty() && std::isdigit(static_cast<unsigned char>(path.back())) == 0;
}

// Pairs the children of one pair of calls.
class SiblingMatcher {
 public:
  SiblingMatcher(const ModuleTree& golden, const ModuleTree& target, const ModuleNames& names)
      : golden_(golden), target_(target), names_(names) {}

  std::vector<std::pair<CallId, CallId>> match(Calls goldens, Calls targets) {
    goldens_ = std::move(goldens);
    targets_ = std::move(targets);
    pairs_.clear();
    while (unwrap(golden_, goldens_, target_, targets_) ||
           unwrap(target_, targets_, golden_, goldens_)) {
    }
    do {
      match_round();
    } while (!goldens_.empty() && !targets_.empty() && dissolve());
    return std::move(pairs_);
  }

 private:
  using Key = std::function<std::string(const ModuleTree&, CallId)>;
  using Test = std::function<bool(CallId golden, CallId target)>;

  // A model's only child is a wrapper's content if it holds what the other run has here, even where
  // it has the name of one of those.
  static bool unwrap(const ModuleTree& tree, Calls& calls, const ModuleTree& other_tree,
                     const Calls& others) {
    if (calls.size() != 1 || others.empty()) return false;
    if (others.size() == 1 && tree.local_name(calls[0]) == other_tree.local_name(others[0]))
      return false;
    std::unordered_set<std::string_view> names;
    for (const CallId id : others) names.insert(other_tree.local_name(id));
    const Calls& children = tree.children(calls[0]);
    const auto shared = std::ranges::count_if(children, [&](CallId id) {
      return is_named(tree.local_name(id)) && names.erase(tree.local_name(id)) > 0;
    });
    if (shared < std::min<ptrdiff_t>(2, std::ssize(others))) return false;
    calls = children;
    return true;
  }

  void match_round() {
    const Key path = [&](const ModuleTree& tree, CallId id) {
      const std::string_view module = tree.call(id).module;
      return &tree == &target_ ? names_.declared(module).value_or(std::string(module))
                               : std::string(module);
    };
    const Key local = [](auto& tree, CallId id) { return std::string(tree.local_name(id)); };
    const Key last = [](auto& tree, CallId id) {
      return std::string(last_name(tree.call(id).module));
    };
    const Key type = [](auto& tree, CallId id) { return std::string(tree.class_of(id)); };
    const Key size = [](auto& tree, CallId id) { return std::to_string(tree.weights(id).count); };
    const Test always = [](CallId, CallId) { return true; };
    const Test same_type = [&](CallId g, CallId t) {
      // Metadata may name a module's place and not its class.
      return golden_.class_of(g) == target_.class_of(t) || golden_.call(g).has(kFromMetadata) ||
             target_.call(t).has(kFromMetadata);
    };

    match_by(path, [&](CallId, CallId t) {
      return names_.declarations().contains(target_.call(t).module);
    });
    if (have_same(local)) return match_by(local, always);
    const Test named_alike = [&](CallId g, CallId t) {
      return same_type(g, t) && is_named(target_.call(t).module);
    };
    match_by(path, named_alike);
    match_by(local, named_alike);
    const Test same_weights = [&](CallId g, CallId t) {
      return golden_.weights(g).agrees_with(target_.weights(t));
    };
    match_by(path, same_weights);
    match_by(size, [&](CallId g, CallId t) { return same_weights(g, t) && same_type(g, t); });
    match_by(path, same_type);
    match_by(last, named_alike);
    match_by(size, same_weights);
    match_by(type, [&](CallId g, CallId t) {
      return golden_.weights(g).count == target_.weights(t).count;
    });
    // The same name for another class is a replaced layer, unless it is a wrapper's position.
    const Test named_or_leaves = [&](CallId g, CallId t) {
      return is_named(target_.call(t).module) ||
             golden_.children(g).empty() == target_.children(t).empty();
    };
    match_by(path, named_or_leaves);
    match_by(local, named_or_leaves);
  }

  // Whether both sides have the same keys, and some call.
  [[nodiscard]] bool have_same(const Key& key) const {
    std::map<std::string, int> sides;
    for (const CallId id : goldens_) sides[key(golden_, id)] |= 1;
    for (const CallId id : targets_) sides[key(target_, id)] |= 2;
    return std::ranges::all_of(sides, [](const auto& item) { return item.second == 3; });
  }

  // Pairs calls with equal keys in order, looking only a few candidates ahead.
  void match_by(const Key& key, const Test& accepts) {
    constexpr size_t kLookahead = 64;
    if (goldens_.empty() || targets_.empty()) return;
    std::unordered_map<std::string, std::deque<CallId>> waiting;
    for (const CallId id : goldens_) waiting[key(golden_, id)].push_back(id);
    std::unordered_set<CallId> taken;
    std::erase_if(targets_, [&](CallId target) {
      std::deque<CallId>& candidates = waiting[key(target_, target)];
      const auto end =
          candidates.begin() + static_cast<ptrdiff_t>(std::min(candidates.size(), kLookahead));
      const auto found =
          std::find_if(candidates.begin(), end, [&](CallId id) { return accepts(id, target); });
      if (found == end) return false;
      pairs_.emplace_back(*found, target);
      taken.insert(*found);
      candidates.erase(found);
      return true;
    });
    std::erase_if(goldens_, [&](CallId id) { return taken.contains(id); });
  }

  // Replaces leftover calls by their children: those of a class that the other run lacks, or
  // failing that all. Returns false if there is nothing left to open.
  bool dissolve() {
    const auto is_from_metadata = [](const ModuleTree& tree, const Calls& calls) {
      return std::ranges::any_of(calls,
                                 [&](CallId id) { return tree.call(id).has(kFromMetadata); });
    };
    const bool by_name = is_from_metadata(golden_, goldens_) || is_from_metadata(target_, targets_);
    const auto open = [&](const ModuleTree& tree, Calls& calls, const auto& keeps) {
      Calls opened;
      bool changed = false;
      for (const CallId id : calls) {
        const Calls& children = tree.children(id);
        if (children.empty() || keeps(tree.class_of(id)) ||
            (by_name && keeps(last_name(tree.call(id).module)))) {
          opened.push_back(id);
        } else {
          opened.insert(opened.end(), children.begin(), children.end());
          changed = true;
        }
      }
      calls = std::move(opened);
      return changed;
    };
    const auto golden_classes = golden_.classes_within(goldens_, by_name);
    const auto target_classes = target_.classes_within(targets_, by_name);
    const bool golden_opened =
        open(golden_, goldens_, [&](auto name) { return target_classes.contains(name); });
    const bool target_opened =
        open(target_, targets_, [&](auto name) { return golden_classes.contains(name); });
    if (golden_opened || target_opened) return true;
    const auto keeps_none = [](std::string_view) { return false; };
    const bool any_golden = open(golden_, goldens_, keeps_none);
    return open(target_, targets_, keeps_none) || any_golden;
  }

  const ModuleTree& golden_;
  const ModuleTree& target_;
  const ModuleNames& names_;
  Calls goldens_;
  Calls targets_;
  std::vector<std::pair<CallId, CallId>> pairs_;
};

// Whether two calls of a whole model were given batches of different size.
bool is_resized(Sides sides, CallId golden, CallId target) {
  const auto golden_inputs = tensors_in(sides.golden.calls[golden].inputs);
  const auto target_inputs = tensors_in(sides.target.calls[target].inputs);
  if (golden_inputs.empty() || target_inputs.empty()) return false;
  const Value& first = sides.golden.values[golden_inputs[0]->value];
  const Value& second = sides.target.values[target_inputs[0]->value];
  // A dump has no entry for the model, so this is one of its layers, which may pad for itself.
  const bool is_layer = sides.golden.has_inferred_edges || sides.target.has_inferred_edges;
  if (is_layer && first.shape().size() > 3 && second.shape().size() > 3 &&
      first.shape()[0] == second.shape()[0])
    return false;
  return first.shape().size() == second.shape().size() &&
         is_inexact(first.dtype) == is_inexact(second.dtype) &&
         element_count(first.shape()) != element_count(second.shape());
}

}  // namespace

void pair_modules(Sides sides, Pairing& pairing, Batches batches) {
  const ModuleNames none;
  const ModuleTree golden(sides.golden, none);
  const ModuleTree target(sides.target, pairing.names);
  SiblingMatcher matcher(golden, target, pairing.names);
  std::deque<std::pair<CallId, CallId>> scopes{{0, 0}};
  for (; !scopes.empty(); scopes.pop_front()) {
    const auto [outer_golden, outer_target] = scopes.front();
    for (const auto& [g, t] :
         matcher.match(golden.children(outer_golden), target.children(outer_target))) {
      pairing.names.learn(golden.call(g).module, target.call(t).module);
      if (outer_target != 0 || batches == Batches::kAny ||
          (batches == Batches::kUnknown && !is_resized(sides, g, t))) {
        pairing.join(g, t);
        scopes.emplace_back(g, t);
      } else if (pairing.resized_target == 0 || t < pairing.resized_target) {
        pairing.resized_golden = g;
        pairing.resized_target = t;
      }
    }
  }
}

}  // namespace numprobe
