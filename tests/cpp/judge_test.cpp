#include <gmock/gmock.h>

#include "page/page.h"
#include "report/terminal.h"
#include "tiny_graph.h"

namespace numprobe {
namespace {

using testing::HasSubstr;

TinyGraph::Numbers data(uint64_t seed = 1) { return normal_floats(256, seed); }

auto tanh_times(float gain) {
  return [gain](float value) { return gain * std::tanh(value); };
}

// The cause and the place of each culprit.
std::string culprits_of(const RunComparison& result) {
  std::string text;
  for (const Finding& culprit : result.culprits)
    text += std::string(text.empty() ? "" : "; ") + std::string(to_string(culprit.cause)) + " " +
            describe(culprit.place);
  return text;
}

TEST(Judge, BlamesTheKernelAndNotTheCallsThatPassItsErrorOn) {
  const RunComparison result = compare_graphs([](TinyGraph& graph, bool is_target) {
    const ValueId wrong =
        graph.map("aten.tanh", graph.input(data()), tanh_times(is_target ? 1.01F : 1));
    graph.times(graph.times(wrong, 3), 2);
  });
  EXPECT_EQ(culprits_of(result), "numerics aten.tanh");
  EXPECT_EQ(result.culprits.at(0).victims, 2);
}

TEST(Judge, PassesOneRounding) {
  const RunComparison result = compare_graphs([](TinyGraph& graph, bool is_target) {
    graph.times(
        graph.map("aten.tanh", graph.input(data()), tanh_times(is_target ? 1 + 0x1p-23F : 1)), 3);
  });
  EXPECT_EQ(result.verdict, Verdict::kEquivalent);
}

TEST(Judge, NamesAnArgument) {
  const RunComparison result = compare_graphs([](TinyGraph& graph, bool is_target) {
    graph.times(graph.input(data()), is_target ? 0.5 : 0.25);
  });
  EXPECT_EQ(culprits_of(result), "argument aten.mul");
  EXPECT_THAT(result.culprits.at(0).reason, HasSubstr("other is 0.5 in the target and 0.25"));
}

TEST(Judge, NamesAWeightAtItsFirstUse) {
  const RunComparison result = compare_graphs([](TinyGraph& graph, bool is_target) {
    graph.times(graph.state(CallKind::kParameter, "weight", data(is_target ? 2 : 1)), 2);
  });
  EXPECT_EQ(culprits_of(result), "weight aten.mul");
  EXPECT_EQ(result.culprits.at(0).place.parameter, "weight");
}

TEST(Judge, NamesOtherData) {
  const RunComparison result = compare_graphs([](TinyGraph& graph, bool is_target) {
    const ValueId x = graph.input(data(is_target ? 2 : 1));
    graph.module("", x, [&] { return graph.times(x, 2); });
  });
  EXPECT_EQ(culprits_of(result), "input Block");
}

TEST(Judge, NamesWorkThatOnlyOneRunDoes) {
  for (const bool in_target : {true, false}) {
    const RunComparison result = compare_graphs([&](TinyGraph& graph, bool is_target) {
      const ValueId x = graph.input(data());
      graph.module("block", x, [&] {
        const ValueId y = graph.map("aten.tanh", x, tanh_times(1));
        return is_target == in_target ? graph.times(y, 2) : y;
      });
    });
    EXPECT_EQ(culprits_of(result),
              in_target ? "extra-work aten.mul in block" : "missing-work aten.mul in block");
  }
}

TEST(Judge, PassesTwoDifferencesThatCancel) {
  const RunComparison result = compare_graphs([](TinyGraph& graph, bool is_target) {
    const ValueId x = graph.input(data());
    graph.module("block", x,
                 [&] { return graph.times(graph.times(x, is_target ? 4 : 2), is_target ? 2 : 4); });
  });
  EXPECT_EQ(result.verdict, Verdict::kEquivalent);
}

TEST(Judge, NamesTwoFaultsOnSeparatePaths) {
  const RunComparison result = compare_graphs([](TinyGraph& graph, bool is_target) {
    for (const char* path : {"left", "right"}) {
      const ValueId x = graph.input(data(path[0]));
      graph.module(path, x,
                   [&] { return graph.map("aten.tanh", x, tanh_times(is_target ? 1.1F : 1)); });
    }
  });
  EXPECT_EQ(culprits_of(result), "numerics aten.tanh in left; numerics aten.tanh in right");
}

TEST(Judge, ComparesAnyTwoDialects) {
  const RunComparison result = compare_graphs([](TinyGraph& graph, bool is_target) {
    const ValueId y = graph.times(graph.input(data()), 3, is_target ? "ms.Muls" : "aten.mul_");
    graph.map(is_target ? "ms.Tanh" : "aten.tanh", y, tanh_times(is_target ? 1.01F : 1));
  });
  EXPECT_EQ(culprits_of(result), "numerics ms.Tanh");
}

TEST(Judge, HoldsAnOperatorToTheRuleThatARunStores) {
  const auto build = [](TinyGraph& graph, bool is_target) {
    graph.map("mylib.act", graph.input(data()), tanh_times(is_target ? 1 + 3e-6F : 1));
  };
  EXPECT_EQ(compare_graphs(build).verdict, Verdict::kEquivalent);
  const Trace::Facts rule{{"operator rule mylib.act", R"({"like": "tanh"})"}};
  EXPECT_EQ(culprits_of(compare_graphs(build, {{}, standard_reader()}, rule)),
            "numerics mylib.act");
}

TEST(Judge, HoldsACallAgainstEachOfItsPartners) {
  for (const float second_gain : {1.0F, 1.1F}) {
    RunCompareOptions options{{}, standard_reader()};
    options.entry_pairs = {{"once", "first"}, {"once", "second"}};
    const RunComparison result = compare_graphs(
        [&](TinyGraph& graph, bool is_target) {
          const ValueId x = graph.input(data());
          graph.name_entry(graph.map("aten.tanh", x, tanh_times(1)), is_target ? "once" : "first");
          if (!is_target)
            graph.name_entry(graph.map("aten.tanh", x, tanh_times(second_gain)), "second");
        },
        options);
    EXPECT_EQ(culprits_of(result), second_gain == 1 ? "" : "numerics aten.tanh");
    EXPECT_EQ(result.coverage.golden_not_compared, 0);
  }
}

TEST(Judge, ItsAnswerBecomesTextAndAPage) {
  PageParts parts;
  RunCompareOptions options{{}, standard_reader()};
  parts.follow(options);
  const AnyComparison result{compare_graphs(
      [](TinyGraph& graph, bool is_target) { graph.times(graph.input(data()), is_target ? 3 : 2); },
      options)};
  EXPECT_THAT(to_text(result), HasSubstr("Operator  aten.mul"));
  EXPECT_THAT(to_html(result, parts), HasSubstr("DIVERGED"));
}

}  // namespace
}  // namespace numprobe
