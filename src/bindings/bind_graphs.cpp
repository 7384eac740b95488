#include "bindings/bindings.h"
#include "graph/module_boundaries.h"

namespace numprobe {

namespace nb = nanobind;
using namespace nb::literals;

namespace {

using Numbers = std::vector<uint32_t>;
using NodeTuples = std::vector<std::tuple<Numbers, Numbers, Numbers>>;

std::vector<NodeInModules> nodes_from(const NodeTuples& tuples) {
  std::vector<NodeInModules> nodes;
  for (const auto& [modules, inputs, outputs] : tuples) nodes.push_back({modules, inputs, outputs});
  return nodes;
}

std::vector<std::tuple<uint32_t, Numbers, Numbers>> module_boundaries(const NodeTuples& nodes) {
  std::vector<std::tuple<uint32_t, Numbers, Numbers>> boundaries;
  for (const auto& [module, boundary] : boundaries_of(nodes_from(nodes)))
    boundaries.emplace_back(module, boundary.inputs, boundary.outputs);
  return boundaries;
}

}  // namespace

void bind_graphs(nb::module_& m) {
  m.attr("ATTRIBUTES_CALL") = kAttributesCall;
  m.attr("UNNAMED") = kUnnamed;
  m.attr("NODE_ARGUMENT") = kNodeArgument;
  m.def("module_boundaries", &module_boundaries, "nodes"_a);
  m.def(
      "order_by_module", [](const NodeTuples& nodes) { return order_by_module(nodes_from(nodes)); },
      "nodes"_a);
}

}  // namespace numprobe
