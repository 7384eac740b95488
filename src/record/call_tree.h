#pragma once

#include <climits>
#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <thread>
#include <unordered_map>
#include <vector>

#include "record/graph_modules.h"
#include "trace/call.h"

namespace numprobe {

// What an adapter knows of automatic differentiation when a call begins.
struct AutogradState {
  bool in_node = false;  // The backward of some forward call is running on this thread.
  bool grad_enabled = false;
  int64_t sequence = -1;  // The number of the newest backward node that this thread made.
};

// Tracks the open calls of every thread, and ties backward work to its forward call.
class CallTree {
 public:
  struct Scope {
    CallId id = 0;
    CallKind kind = CallKind::kModule;
    Phase phase = Phase::kForward;
    std::string_view module;
    std::string_view forward_name;  // In backward: the operator being differentiated.
    bool recomputed = false;
    bool in_window = false;
    bool builds_graph = false;  // In a backward pass that is itself to be differentiated.
    uint64_t node_key = 0;
    CallId forward = 0;           // Of a node.
    std::string_view graph_key;   // Set for a module that a graph's metadata names.
    std::string_view graph_root;  // The path of the module that runs that graph.
  };

  struct ForwardCall {
    CallId id = 0;
    StackId stack = 0;
    std::string_view module;
    std::string_view name;
    bool in_window = false;
  };

  // The scope in which work that begins now on this thread lies.
  Scope enclosing(bool in_node);

  // Returns the depth to give to pop().
  size_t push(const Scope& scope);
  void pop(size_t depth);

  // Leaves the modules of a graph's last node that are not among `next`. Returns how many stay.
  size_t leave_graph_modules(std::span<const NodeOrigin::Module> next);
  // Whether a graph begins with this node.
  bool begins_graph(int position);

  [[nodiscard]] bool is_in_node(uint64_t key);
  void leave_node();

  // The first call after a thread made node `sequence` is the one that the node differentiates.
  bool is_unclaimed(int64_t sequence) { return thread().sequence != sequence; }
  void claim(int64_t sequence, const ForwardCall& call, bool recomputed);
  ForwardCall forward_of(int64_t sequence);

  void clear();

 private:
  struct Thread {
    std::vector<Scope> scopes;
    int64_t sequence = -1;
    int graph_position = INT_MAX;
    // Threads number their nodes independently, so recomputation on a device's backward thread
    // would collide with the forward pass.
    std::map<int64_t, ForwardCall> recomputed;
  };

  Thread& thread() {
    const std::thread::id id = std::this_thread::get_id();
    if (id != last_.first) last_ = {id, &threads_[id]};
    return *last_.second;
  }
  bool is_nested();  // Whether a node is open on this thread.

  std::unordered_map<std::thread::id, Thread> threads_;
  std::pair<std::thread::id, Thread*> last_{};
  std::map<int64_t, ForwardCall> forward_calls_;
  Scope pass_;  // The last backward pass: the parent of work on the engine's own threads.
};

}  // namespace numprobe
