#include <gtest/gtest.h>

#include "graph/data_flow.h"
#include "msprobe/dump/reader.h"
#include "tiny_graph.h"

namespace numprobe {
namespace {

TEST(Dialects, GiveOneOperatorOneNameAndOneRule) {
  const Operators operators(msprobe::reader().dialects);
  for (const char* name : {"aten.mul", "aten.mul_", "aten._foreach_mul_", "ms.Muls",
                           "ms.InplaceMul", "Tensor.__rmul__"}) {
    EXPECT_EQ(operators.named(name).name, "mul") << name;
    EXPECT_EQ(operators.named(name).kind, OperatorKind::kProduct) << name;
    EXPECT_TRUE(operators.named(name).has(kCommutative)) << name;
  }
  EXPECT_TRUE(operators.named("aten._foreach_mul_").has(kListwise));
  EXPECT_NE(operators.named("aten.mul").convention, operators.named("ms.Mul").convention);
  EXPECT_EQ(operators.named("ms.Grad_ReLU").kind, OperatorKind::kDerivative);
  EXPECT_TRUE(operators.named("ms.Grad_ReLU").forward.has(kKink));
  EXPECT_EQ(operators.named("mylib.anything").kind, OperatorKind::kGeneric);
}

TEST(Dialects, TakeAUsersRuleAndRefuseABadOne) {
  Operators operators(standard_reader().dialects);
  operators.add_rule("mylib.norm",
                     R"({"like": "rms_norm", "scratch": [1], "arguments": {"g": "weight"}})");
  const Operator& norm = operators.named("mylib.norm");
  EXPECT_EQ(norm.kind, OperatorKind::kNormalization);
  EXPECT_TRUE(norm.is_scratch(1));
  EXPECT_FALSE(norm.is_scratch(0));
  EXPECT_EQ(operators.argument_of("mylib.norm", "g"), "weight");
  EXPECT_THROW(operators.add_rule("mylib.x", R"({"like": "no_such_operator"})"), Error);
  EXPECT_THROW(operators.add_rule("mylib.x", R"({"scratch": [32]})"), Error);
}

TEST(Graph, APartHasItsOwnShapeAndFlowsFromItsWhole) {
  TinyGraph tiny;
  const ValueId whole = tiny.input(normal_floats(10, 1));
  Graph graph(std::move(tiny).finish(), std::make_shared<Operators>(standard_reader().dialects));
  const ValueId rows = graph.add_part({whole, 0, {7, 2, 3}}, nullptr);
  EXPECT_EQ(graph.values[rows].shape(), Dims{3});
  EXPECT_EQ(graph.part_of(rows)->positions, (std::vector<int64_t>{7, 2, 3}));
  EXPECT_EQ(graph.part_of(whole), nullptr);
  EXPECT_EQ(DataFlow(graph).sources(rows)[0], whole);
}

}  // namespace
}  // namespace numprobe
