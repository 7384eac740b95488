#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "base/text.h"
#include "dialects/standard_reader.h"
#include "judge/run_comparison.h"
#include "kernels/summarize.h"
#include "nan/search.h"
#include "report/json.h"
#include "tiny_framework.h"
#include "trace/run.h"

namespace numprobe {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Recorder, ReadsAValueOnceAndNotThroughItsViews) {
  const ScratchFolder folder;
  TinyProgram program(folder / "run");
  const auto x = program.times(program.tensor(normal_floats(12, 1), {3, 4}), 2);
  program.view(x, {{4, 3}, {1, 4}});
  program.times(program.view(x, Layout::row_major({12})), 3);
  program.recorder.close();

  const Trace trace(folder / "run/rank0.trace");
  const Step step = trace.load(0);
  const ValueId made = step.calls[1].outputs[0].value;
  const Value& transposed = step.values[step.calls[2].outputs[0].value];
  EXPECT_EQ(std::tie(transposed.relation, transposed.base),
            std::tuple(Relation::kRearranged, made));
  EXPECT_EQ(transposed.summary, nullptr);
  EXPECT_EQ(step.values[step.calls[4].inputs[0].value].summary, step.values[made].summary);
}

// Whatever views and writes came before, an operator's recorded input is what it really read.
TEST(Recorder, FollowsAnySequenceOfViewsAndWrites) {
  const ScratchFolder folder;
  const auto workers = make_thread_pool(1);
  std::mt19937_64 random = seeded(2);
  std::vector<uint64_t> digests;
  TinyProgram program(folder / "run");
  const auto buffer = program.tensor(normal_floats(48, 3));
  for (int turn = 0; turn < 600; ++turn) {
    const auto length = static_cast<int64_t>(12 * (1 + random() % 4));
    const auto offset = static_cast<int64_t>(random() % static_cast<uint64_t>(49 - length) / 6 * 6);
    const auto part = program.view(
        buffer, Layout::row_major(random() % 2 == 0 ? Dims{length} : Dims{3, length / 3}), offset);
    if (random() % 3 == 0) {
      program.fill(part, static_cast<float>(turn));
    } else {
      digests.push_back(summarize({part.data, DType::kFloat32, part.layout}, *workers).digest);
      program.times(part, 2);
    }
  }
  program.recorder.close();

  const Trace trace(folder / "run/rank0.trace");
  const Step step = trace.load(0);
  std::vector<uint64_t> recorded;
  for (const Call& call : step.calls) {
    if (call.name == "aten.mul")
      recorded.push_back(step.values[call.inputs[0].value].summary->digest);
  }
  EXPECT_EQ(recorded, digests);
}

TEST(Recorder, NamesAWrongOptionAndWhatItTakes) {
  for (const auto& [json, message] :
       {std::pair(R"({"level": "L7"})",
                  "level takes 'structure' or 'module' or 'operator' or 'kernel', not 'L7'"),
        std::pair(R"({"steps": [-1]})", "steps takes a whole number"),
        std::pair(R"({"between": "a"})", "between takes two names"),
        std::pair(R"({"keep_differing": 1})", "baseline"),
        std::pair(R"({"level": "structure", "tensors": true})", "cannot keep")}) {
    const std::string_view options = json;
    EXPECT_THAT([&] { RecordOptions::from_json(options); },
                ThrowsMessage<Error>(HasSubstr(message)));
  }
  EXPECT_EQ(RecordOptions::from_json(R"({"level": "Module"})").level, Level::kModule);
}

TEST(Recorder, WarnsOfAPatternThatMatchesNothing) {
  const ScratchFolder folder;
  TinyProgram program(folder / "run", R"({"include": ["mul", "atn"]})");
  program.times(program.tensor({1}), 2);
  program.recorder.close();
  EXPECT_THAT(program.warnings, testing::ElementsAre(HasSubstr("'atn' matched no")));
}

struct Variant {
  int faulty_layer = -1;
  int padded_layer = -1;
  float gain = 1.001F;
};

void record_layers(const std::filesystem::path& run, Variant variant, int layers = 8) {
  TinyProgram program(run);
  auto x = program.tensor(normal_floats(200, 4));
  std::deque<std::string> paths;
  for (int layer = 0; layer < layers; ++layer) {
    x = program.module(paths.emplace_back("layers." + std::to_string(layer)), x, [&] {
      const auto scaled =
          program.times(layer == variant.padded_layer ? program.times(x, 1) : x, 1.5);
      const float gain = layer == variant.faulty_layer ? variant.gain : 1;
      return program.map("aten.tanh", scaled, [=](float value) { return gain * std::tanh(value); });
    });
  }
  program.recorder.close();
}

TEST(Comparison, BlamesTheFaultWhereverItAndAnExtraOperatorAre) {
  const ScratchFolder folder;
  record_layers(folder / "golden", {});
  std::mt19937_64 random = seeded(5);
  for (int trial = 0; trial < 20; ++trial) {
    const Variant variant{static_cast<int>(random() % 8), static_cast<int>(random() % 8)};
    const auto target = folder / std::to_string(trial);
    record_layers(target, variant);
    const RunComparison result = compare_runs(folder / "golden", target, {{}, standard_reader()});
    ASSERT_EQ(result.culprits.size(), 1);
    EXPECT_EQ(describe(result.culprits[0].place),
              "aten.tanh in layers." + std::to_string(variant.faulty_layer));
  }
}

TEST(Comparison, TellsEqualBitsFromRounding) {
  const ScratchFolder folder;
  record_layers(folder / "golden", {});
  record_layers(folder / "padded", {.padded_layer = 2});
  record_layers(folder / "rounded", {.faulty_layer = 2, .gain = 1 + 0x1p-23F});
  EXPECT_EQ(compare_runs(folder / "golden", folder / "padded", {{}, standard_reader()}).verdict,
            Verdict::kIdentical);
  EXPECT_EQ(compare_runs(folder / "golden", folder / "rounded", {{}, standard_reader()}).verdict,
            Verdict::kEquivalent);
  RunCompareOptions options{{}, standard_reader()};
  options.exact = true;
  const RunComparison exact = compare_runs(folder / "golden", folder / "rounded", options);
  ASSERT_EQ(exact.culprits.size(), 1);
  EXPECT_EQ(exact.culprits[0].place.module, "layers.2");
}

TEST(NanSearch, NamesTheBirthAndNotTheCallsThatPassItOn) {
  const ScratchFolder folder;
  record_layers(folder / "run", {.faulty_layer = 3, .gain = NAN});
  const NanSearch result = find_nan(standard_reader(), folder / "run", {}, {});
  EXPECT_EQ(result.verdict, NanVerdict::kFound);
  EXPECT_EQ(describe(result.chain.front().place), "aten.tanh in layers.3");
}

TEST(Report, KeepsUsersTextAsText) {
  EXPECT_EQ(printable("层\x1b[2J\xff"), "层\uFFFD[2J\uFFFD");
  EXPECT_THAT(failure_json("incomparable", "a\"b\xc3"), HasSubstr("\"a\\\"b\uFFFD\""));
}

}  // namespace
}  // namespace numprobe
