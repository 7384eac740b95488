// The modules that the nodes of an exported or compiled graph came from. No call of them runs, so
// they begin and end where one node's differ from the next one's.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/text_pool.h"
#include "trace/call.h"

namespace numprobe {

// The text must outlive the recording.
struct NodeOrigin {
  struct Module {
    std::string_view key;   // Tells the calls of modules in a graph apart.
    std::string_view path;  // Below the module that runs the graph.
    std::string_view name;
    StackId stack = 0;
  };

  std::vector<Module> modules;  // From the outermost.
  int position = 0;             // Rises as the graph runs.
};

// Finds the forward call of such a module again, for a node of the backward graph.
class GraphModules {
 public:
  void begin_step() {
    runs_.clear();
    calls_.clear();
  }

  // `first` is the id that the next call will get.
  void begin_graph(CallId first) { runs_.push_back(first); }
  void add(std::string_view key, CallId call, std::string_view path) {
    calls_[key].emplace_back(call, path);
  }

  // In the run of a graph to which the call `within` belongs. The id is 0 if there is none.
  [[nodiscard]] std::pair<CallId, std::string_view> find(std::string_view key, CallId within) const;

  std::string_view path_below(std::string_view outer, std::string_view path);

 private:
  std::vector<CallId> runs_;
  std::unordered_map<std::string_view, std::vector<std::pair<CallId, std::string_view>>> calls_;
  TextPool paths_;
};

}  // namespace numprobe
