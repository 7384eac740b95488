// Modules in a graph that has only nodes, each of which says in which modules it lies.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "trace/step.h"

namespace numprobe {

// Modules and values are any numbers that tell them apart.
struct NodeInModules {
  std::vector<uint32_t> modules;  // From the outermost.
  std::vector<uint32_t> inputs;
  std::vector<uint32_t> outputs;
};

struct ModuleBoundary {
  std::vector<uint32_t> inputs;   // Used inside and not made there.
  std::vector<uint32_t> outputs;  // Made inside and used outside.
};

// By module. The graph's results are the inputs of a node that lies in no module.
std::map<uint32_t, ModuleBoundary> boundaries_of(std::span<const NodeInModules> nodes);

// For nodes in an order in which they can run: their positions in another such order, which keeps
// those of each module together as far as the data flow allows.
std::vector<size_t> order_by_module(std::span<const NodeInModules> nodes);

// Gives slots to the modules that a graph's metadata names and that have none.
void add_module_boundaries(Step& step);

}  // namespace numprobe
