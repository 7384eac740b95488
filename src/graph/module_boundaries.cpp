#include "graph/module_boundaries.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>
#include <unordered_set>

namespace numprobe {
namespace {

using Makers = std::unordered_map<uint32_t, size_t>;

Makers makers_of(std::span<const NodeInModules> nodes) {
  Makers makers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const uint32_t output : nodes[i].outputs) makers.emplace(output, i);
  }
  return makers;
}

class ModuleOrder {
 public:
  explicit ModuleOrder(std::span<const NodeInModules> nodes)
      : nodes_(nodes), makers_(makers_of(nodes)), is_placed_(nodes.size()) {
    for (size_t i = 0; i < nodes.size(); ++i) {
      for (const uint32_t module : nodes[i].modules) members_[module].push_back(i);
    }
  }

  std::vector<size_t> find() && {
    for (size_t i = 0; i < nodes_.size(); ++i) place(i);
    return std::move(order_);
  }

 private:
  // A node comes with all of its module: first what the module needs, and then its nodes. Modules
  // that need each other's results are split where they do.
  void place(size_t first) {
    std::vector<size_t> pending{first};
    while (!pending.empty()) {
      const size_t node = pending.back();
      if (is_placed_[node]) {
        pending.pop_back();
      } else if (!enter_module(node, pending) && !await_inputs(node, pending)) {
        is_placed_[node] = true;
        order_.push_back(node);
      }
    }
  }

  bool enter_module(size_t node, std::vector<size_t>& pending) {
    const auto module = std::ranges::find_if(nodes_[node].modules,
                                             [&](uint32_t one) { return !entered_.contains(one); });
    if (module == nodes_[node].modules.end()) return false;
    entered_.insert(*module);
    const std::vector<size_t>& members = members_[*module];
    std::set<size_t> needed;
    for (const size_t member : members) {
      for (const uint32_t input : nodes_[member].inputs) {
        const auto maker = makers_.find(input);
        if (maker != makers_.end() && !std::ranges::binary_search(members, maker->second))
          needed.insert(maker->second);
      }
    }
    pending.insert(pending.end(), members.rbegin(), members.rend());
    pending.insert(pending.end(), needed.rbegin(), needed.rend());
    return true;
  }

  bool await_inputs(size_t node, std::vector<size_t>& pending) {
    const size_t before = pending.size();
    for (const uint32_t input : nodes_[node].inputs | std::views::reverse) {
      const auto maker = makers_.find(input);
      if (maker != makers_.end() && maker->second < node && !is_placed_[maker->second])
        pending.push_back(maker->second);
    }
    return pending.size() > before;
  }

  std::span<const NodeInModules> nodes_;
  Makers makers_;
  std::vector<bool> is_placed_;
  std::unordered_map<uint32_t, std::vector<size_t>> members_;
  std::unordered_set<uint32_t> entered_;
  std::vector<size_t> order_;
};

bool lacks_boundary(const Call& call) {
  return call.kind == CallKind::kModule && call.has(kFromMetadata) && call.inputs.empty() &&
         call.outputs.empty();
}

std::vector<uint32_t> values_in(const std::vector<Slot>& slots) {
  std::vector<uint32_t> values;
  for (const Slot& slot : slots) {
    if (slot.value != 0) values.push_back(slot.value);
  }
  return values;
}

std::vector<Slot> unnamed_slots(const std::vector<uint32_t>& values) {
  std::vector<Slot> slots;
  slots.reserve(values.size());
  for (const ValueId value : values)
    slots.push_back({kUnnamed, static_cast<uint32_t>(slots.size() + 1), value, {}});
  return slots;
}

// What the backward pass takes from the forward one crosses no boundary that the user wrote.
std::vector<NodeInModules> forward_nodes(const Step& step) {
  std::unordered_set<ValueId> state;
  std::unordered_set<ValueId> used;
  std::vector<NodeInModules> nodes;
  for (CallId id = 1; id < step.call_end(); ++id) {
    const Call& call = step.calls[id];
    NodeInModules node{{}, values_in(call.inputs), values_in(call.outputs)};
    if (call.is_state()) state.insert(node.outputs.begin(), node.outputs.end());
    if (!call.is_operation() && call.kind != CallKind::kRegion) {
      node.inputs.insert(node.inputs.end(), node.outputs.begin(), node.outputs.end());
    }
    used.insert(node.inputs.begin(), node.inputs.end());
    if ((call.phase == Phase::kBackward && call.kind != CallKind::kBackward) ||
        call.has(kRecomputed))
      continue;
    std::erase_if(node.outputs, [&](ValueId value) { return step.values[value].producer != id; });
    std::erase_if(node.inputs, [&](ValueId value) {
      return state.contains(value) || state.contains(step.values[value].base);
    });
    for (CallId outer = call.parent; outer != 0; outer = step.calls[outer].parent) {
      if (lacks_boundary(step.calls[outer])) node.modules.insert(node.modules.begin(), outer);
    }
    nodes.push_back(std::move(node));
  }
  // If no call shows what a graph returns, that is what nothing uses.
  NodeInModules results;
  for (const NodeInModules& node : nodes) {
    if (!node.modules.empty() && step.calls[node.modules[0]].parent == 0 &&
        node.outputs.size() == 1 && !used.contains(node.outputs[0]))
      results.inputs.push_back(node.outputs[0]);
  }
  nodes.push_back(std::move(results));
  return nodes;
}

}  // namespace

std::map<uint32_t, ModuleBoundary> boundaries_of(std::span<const NodeInModules> nodes) {
  const Makers makers = makers_of(nodes);
  std::map<uint32_t, ModuleBoundary> boundaries;
  std::set<std::pair<uint32_t, uint32_t>> listed;
  for (const NodeInModules& node : nodes) {
    for (const uint32_t value : node.inputs) {
      const auto maker = makers.find(value);
      const std::span<const uint32_t> around =
          maker == makers.end() ? std::span<const uint32_t>() : nodes[maker->second].modules;
      const auto [entered, left] = std::ranges::mismatch(node.modules, around);
      for (const uint32_t module : std::ranges::subrange(entered, node.modules.end())) {
        if (listed.emplace(module, value).second) boundaries[module].inputs.push_back(value);
      }
      for (const uint32_t module : std::ranges::subrange(left, around.end())) {
        if (listed.emplace(module, value).second) boundaries[module].outputs.push_back(value);
      }
    }
  }
  return boundaries;
}

std::vector<size_t> order_by_module(std::span<const NodeInModules> nodes) {
  return ModuleOrder(nodes).find();
}

void add_module_boundaries(Step& step) {
  if (std::ranges::none_of(step.calls, lacks_boundary)) return;
  for (const auto& [module, boundary] : boundaries_of(forward_nodes(step))) {
    step.calls[module].inputs = unnamed_slots(boundary.inputs);
    step.calls[module].outputs = unnamed_slots(boundary.outputs);
  }
}

}  // namespace numprobe
