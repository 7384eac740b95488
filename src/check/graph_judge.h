// Whether compiled code is as exact as its eager graph, and which of the graph's nodes are not.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "check/kernel_judge.h"

namespace numprobe {

struct GraphJudgement {
  std::vector<Flaw> flaws;  // In the order of the results.
  // Whether rounding moves a result so far that it could hide the fault of a single node.
  bool is_loose = false;
};

// `correct` are the results of runs that only round: the eager graph in its own dtypes, and the
// reference with noise at each node. They show how the graph amplifies rounding.
GraphJudgement judge_graph(const Results& results, const Results& reference,
                           const std::vector<Results>& correct, Workers& workers);

// A subset of `nodes` that still `shows` a fault, and of which no single node can be left out
// unless the trials ran out. Each trial compiles.
std::vector<int> narrow_down(std::vector<int> nodes,
                             const std::function<bool(const std::vector<int>&)>& shows);

}  // namespace numprobe
