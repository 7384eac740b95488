#include "record/call_tree.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace numprobe {

CallTree::Scope CallTree::enclosing(bool in_node) {
  const std::vector<Scope>& scopes = thread().scopes;
  if (!scopes.empty()) return scopes.back();
  return in_node ? pass_ : Scope{};
}

size_t CallTree::push(const Scope& scope) {
  std::vector<Scope>& scopes = thread().scopes;
  if (scope.kind == CallKind::kBackward && !is_nested()) pass_ = scope;
  scopes.push_back(scope);
  return scopes.size() - 1;
}

void CallTree::pop(size_t depth) {
  std::vector<Scope>& scopes = thread().scopes;
  if (depth < scopes.size()) scopes.resize(depth);
}

size_t CallTree::leave_graph_modules(std::span<const NodeOrigin::Module> next) {
  std::vector<Scope>& scopes = thread().scopes;
  auto first = scopes.end();
  while (first != scopes.begin() && !std::prev(first)->graph_key.empty()) --first;
  const auto [other, unused] =
      std::ranges::mismatch(first, scopes.end(), next.begin(), next.end(), {}, &Scope::graph_key,
                            &NodeOrigin::Module::key);
  const auto kept = static_cast<size_t>(other - first);
  scopes.erase(other, scopes.end());
  return kept;
}

bool CallTree::begins_graph(int position) {
  return position < std::exchange(thread().graph_position, position);
}

bool CallTree::is_nested() {
  return std::ranges::any_of(thread().scopes,
                             [](const Scope& scope) { return scope.kind == CallKind::kNode; });
}

bool CallTree::is_in_node(uint64_t key) {
  for (const Scope& scope : thread().scopes | std::views::reverse) {
    if (scope.kind == CallKind::kBackward) break;
    if (scope.kind == CallKind::kNode) return scope.node_key == key;
  }
  return false;
}

void CallTree::leave_node() {
  std::vector<Scope>& scopes = thread().scopes;
  if (!scopes.empty() && scopes.back().kind == CallKind::kNode) scopes.pop_back();
}

void CallTree::claim(int64_t sequence, const ForwardCall& call, bool recomputed) {
  Thread& own = thread();

  own.sequence = sequence;
  auto& calls = recomputed ? own.recomputed : forward_calls_;
  calls.insert_or_assign(calls.end(), sequence, call);
}

CallTree::ForwardCall CallTree::forward_of(int64_t sequence) {
  // A node that no call claimed was made on the way out of the call before it.
  const auto at_or_before = [&](const std::map<int64_t, ForwardCall>& calls) {
    const auto after = calls.upper_bound(sequence);
    return after == calls.begin() ? ForwardCall{} : std::prev(after)->second;
  };
  if (is_nested()) {
    const ForwardCall call = at_or_before(thread().recomputed);
    if (!call.name.empty()) return call;
  }
  return at_or_before(forward_calls_);
}

void CallTree::clear() {
  threads_.clear();
  last_ = {};
  forward_calls_.clear();
  pass_ = {};
}

}  // namespace numprobe
