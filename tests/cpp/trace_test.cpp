#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <fstream>

#include "dialects/standard_reader.h"
#include "judge/run_comparison.h"
#include "nan/search.h"
#include "report/json.h"
#include "report/listing.h"
#include "report/terminal.h"
#include "tiny_framework.h"
#include "trace/run.h"

namespace numprobe {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::string read_file(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

class TraceFile : public testing::Test {
 protected:
  TraceFile() {
    TinyProgram program(folder / "run", R"({"tensors": true})");
    for (int step = 0; step < 2; ++step) {
      const auto x = program.tensor({1, 2, 3, 4, 5, 6}, {2, 3});
      program.module("block", x,
                     [&] { return program.view(program.times(x, 0.5), {{3, 2}, {1, 3}}); });
      program.recorder.next_step();
    }
    program.recorder.close();
    bytes = read_file(trace);
  }

  void replace(const std::string& content) const {
    std::ofstream(trace, std::ios::binary) << content;
  }

  ScratchFolder folder;
  fs::path trace = folder / "run/rank0.trace";
  std::string bytes;
};

TEST_F(TraceFile, ReadsBackWhatWasWritten) {
  const numprobe::Run run(folder / "run");
  EXPECT_THAT(run.steps(), testing::ElementsAre(0, 1));
  EXPECT_THAT(run.caveats(), testing::IsEmpty());
  const Step step = run.load(0, 1);
  const Call& product = step.calls[2];
  EXPECT_EQ(std::tie(product.name, product.module, product.parent),
            std::tuple("aten.mul", "block", 1));
  EXPECT_EQ(*product.inputs[1].scalar, Scalar(0.5));
  const Value& result = step.values[product.outputs[0].value];
  EXPECT_EQ(result.producer, 2);
  EXPECT_EQ(result.summary->max, 3);
  EXPECT_EQ(static_cast<const float*>(result.content_view().data)[2], 1.5);
}

TEST_F(TraceFile, ReadsTheSameOnceItIsPutAside) {
  const fs::path sample = fs::path(NUMPROBE_TEST_DATA) / "format-1/rank0.trace";
  const Trace at_hand(sample);
  Trace aside(sample);
  aside.put_aside();
  aside.catch_up();
  EXPECT_EQ(aside.facts(), at_hand.facts());
  EXPECT_EQ(aside.fact("level"), "operator");
  for (const int64_t number : at_hand.steps()) {
    EXPECT_EQ(aside.excerpt(number), at_hand.excerpt(number));
    const Step step = aside.load(number);
    for (CallId id = 1; id < step.call_end(); ++id)
      EXPECT_EQ(describe_call(step, id), describe_call(at_hand.load(number), id));
  }
}

TEST_F(TraceFile, IsReadUntilItHasGivenAllChosenSteps) {
  TinyProgram program(folder / "resumed", "{}");
  for (const int64_t number : {2, 9, 1, 7}) {
    program.recorder.go_to_step(number);
    program.times(program.tensor({1}, {1}), 2);
  }
  program.recorder.close();
  const auto read = [&](std::string_view steps, std::string_view ranks = "") {
    const numprobe::Run run(folder / "resumed",
                            Extent{NumberSet::parse(steps, ""), NumberSet::parse(ranks, "")});
    EXPECT_THAT(run.caveats(), testing::IsEmpty());
    return format_ranges(run.steps());
  };
  EXPECT_EQ(read("2"), "2");
  EXPECT_EQ(read("1-2"), "1-2,9");
  EXPECT_EQ(read("2,3"), "1-2,7,9");
  EXPECT_EQ(read("9-"), "1-2,7,9");
  EXPECT_EQ(read("", "1"), "none");
}

TEST_F(TraceFile, ReachesAChosenStepWithoutReadingTheOthers) {
  TinyProgram program(folder / "long", "{}");
  for (int number = 0; number < 2000; ++number) {
    program.times(program.tensor({1}, {1}), static_cast<float>(number));
    program.recorder.next_step();
  }
  program.recorder.close();
  const std::filesystem::path path = trace_path(folder / "long", 0);
  const Extent last{NumberSet::parse("1999", ""), {}};
  const uint64_t digest = Trace(path).load(1999).values.back().summary->digest;
  const auto spoil = [&](int64_t before_end) {
    std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
    file.seekp(-before_end, std::ios::end) << "spoilt";
  };
  spoil(static_cast<int64_t>(std::filesystem::file_size(path) / 2));
  EXPECT_FALSE(Trace(path).has_step(1999));
  EXPECT_EQ(Trace(path, last).load(1999).values.back().summary->digest, digest);
  spoil(100);  // The index itself.
  EXPECT_THAT(Trace(path, last).interruption(), testing::HasSubstr("damaged"));
}

TEST_F(TraceFile, StoresEachContentOnce) {
  EXPECT_EQ(fs::file_size(tensors_path(trace)), kTensorAlignment + 6 * sizeof(float));
}

TEST_F(TraceFile, CutAtAnyByteGivesWhatIsWholeAndSaysSo) {
  size_t calls = 0;
  for (size_t size = 0; size + kRecordAlignment <= bytes.size(); ++size) {
    replace(bytes.substr(0, size));
    const Trace cut(trace);
    EXPECT_THAT(cut.interruption(), HasSubstr("cut off"));
    size_t whole = 0;
    for (const int64_t number : cut.steps())
      whole += std::ranges::count(cut.load(number).calls, true, &Call::finished);
    EXPECT_GE(whole, calls);
    calls = whole;
  }
  EXPECT_EQ(calls, 6);
}

TEST_F(TraceFile, AFlippedBitIsDamage) {
  bytes[bytes.find("aten.mul")] ^= 1;
  replace(bytes);
  EXPECT_THAT(Trace(trace).interruption(), HasSubstr("damaged at byte"));
}

TEST_F(TraceFile, ForeignAndNewerFilesAreNamedAsSuch) {
  replace("{\"task\": \"statistics\"}");
  EXPECT_THAT([&] { Trace{trace}; }, ThrowsMessage<Error>(HasSubstr("is not a numprobe trace")));
  bytes[kMagic.size()] = 99;
  replace(bytes);
  EXPECT_THAT([&] { Trace{trace}; }, ThrowsMessage<Error>(HasSubstr("format version 99")));
}

TEST_F(TraceFile, MissingTensorsLeaveTheSummaries) {
  fs::remove(tensors_path(trace));
  const numprobe::Run run(folder / "run");
  EXPECT_THAT(run.caveats(), testing::ElementsAre(HasSubstr("rank0.tensors is missing")));
  EXPECT_EQ(run.load(0, 0).values[1].content, nullptr);
}

TEST_F(TraceFile, AMissingStepNamesThoseThatExist) {
  EXPECT_THAT([&] { std::ignore = numprobe::Run(folder / "run").load(0, 12); },
              ThrowsMessage<Error>(HasSubstr("step 12 was not recorded (has 0-1)")));
}

// Changes records and mends their checksums, so that the decoder and the analyses see the damage.
TEST(Reader, RefusesOrSurvivesAnyChangedRecord) {
  const ScratchFolder folder;
  const fs::path sample = fs::path(NUMPROBE_TEST_DATA) / "format-1";
  fs::copy(sample, folder / "run");
  const std::string original = read_file(sample / "rank0.trace");
  std::vector<std::pair<size_t, size_t>> records;
  RecordCursor cursor(std::as_bytes(std::span(original)), kFileHeaderBytes);
  for (size_t offset = cursor.offset(); const auto record = cursor.next();
       offset = cursor.offset()) {
    records.emplace_back(offset + kRecordHeaderBytes, record->size());
  }
  std::mt19937_64 random = seeded(11);
  int refused = 0;
  constexpr int kTrials = 300;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::string bytes = original;
    const auto [start, size] = records[random() % records.size()];
    bytes[start + random() % std::min<size_t>(size, 24)] =
        static_cast<char>(random() % (trial % 2 == 0 ? 8 : 256));
    const uint32_t sum = checksum(std::as_bytes(std::span(bytes)).subspan(start, size));
    std::memcpy(&bytes[start - sizeof sum], &sum, sizeof sum);
    std::ofstream(folder / "run/rank0.trace", std::ios::binary) << bytes;
    try {
      const RunComparison result =
          trial % 3 == 0 ? compare_runs(folder / "run", sample, {{}, standard_reader()})
                         : compare_runs(sample, folder / "run", {{}, standard_reader()});
      EXPECT_THAT(to_json(AnyComparison{result}) + to_text(AnyComparison{result}),
                  HasSubstr("verdict"));
      EXPECT_THAT(to_json(find_nan(standard_reader(), folder / "run", {}, {})),
                  HasSubstr("verdict"));
      const numprobe::Run run(folder / "run");
      const Step step = run.load({}, {});
      for (CallId id = 1; id < step.call_end(); id += 7) describe_call(step, id);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, kTrials / 10);
  EXPECT_LT(refused, kTrials);
}

TEST(Reader, OpensATraceOfFormat1) {
  const numprobe::Run run(fs::path(NUMPROBE_TEST_DATA) / "format-1");
  EXPECT_THAT(run.caveats(), testing::IsEmpty());
  EXPECT_THAT(run.steps(), testing::ElementsAre(0, 1));
  const Step step = run.load(0, 0);
  const auto product = std::ranges::find(step.calls, "aten.addmm", &Call::name);
  ASSERT_NE(product, step.calls.end());
  EXPECT_EQ(product->module, "fc");
  const Value& result = step.values[product->outputs[0].value];
  EXPECT_EQ(result.shape(), (Dims{1, 2}));
  EXPECT_EQ(result.summary->max, 11.5);
  EXPECT_EQ(static_cast<const float*>(result.content_view().data)[1], -2.5);
  EXPECT_EQ(step.source_of(static_cast<CallId>(product - step.calls.begin()))->function, "forward");
}

TEST(Reader, OpensATraceOfFormat2) {
  const numprobe::Run run(fs::path(NUMPROBE_TEST_DATA) / "format-2");
  EXPECT_THAT(run.steps(), testing::ElementsAre(2, 3));
  const Step step = run.load(0, 3);
  const auto product = std::ranges::find(step.calls, "aten.addmm", &Call::name);
  ASSERT_NE(product, step.calls.end());
  EXPECT_EQ(product->module, "fc");
  const Value& result = step.values[product->outputs[0].value];
  EXPECT_EQ(result.summary->max, 11.5);
  EXPECT_EQ(static_cast<const float*>(result.content_view().data)[1], -2.5);
}

TEST(SmallVector, KeepsItsItemsThroughCopiesMovesAndGrowth) {
  std::mt19937_64 random = seeded(3);
  Dims small;
  std::vector<int64_t> plain;
  for (int turn = 0; turn < 70; ++turn) {
    Dims copy = small;
    copy.push_back(plain.emplace_back(static_cast<int64_t>(random())));
    small = turn % 3 == 0 ? std::move(copy) : Dims(copy.begin(), copy.end());
    EXPECT_TRUE(std::ranges::equal(small, plain));
  }
}

TEST(NumberSet, ReadsRangesAsPeopleTypeThem) {
  const NumberSet set = NumberSet::parse(" 0, 3 - 5,,100-", "steps");
  EXPECT_TRUE(set.contains(0) && set.contains(5) && set.contains(1'000'000));
  EXPECT_FALSE(set.contains(2) || set.contains(99));
  for (const char* wrong : {"5-3", "-1", "x", "1.5", "99999999999999999999"}) {
    EXPECT_THAT([&] { NumberSet::parse(wrong, "steps"); }, ThrowsMessage<Error>(HasSubstr(wrong)));
  }
  EXPECT_EQ(format_ranges({0, 1, 2, 5, 7, 8}), "0-2,5,7-8");
}

}  // namespace
}  // namespace numprobe
