// These also run under ThreadSanitizer.
#include <gtest/gtest.h>

#include <numeric>

#include "base/in_parallel.h"
#include "kernels/summarize.h"
#include "samples.h"
#include "trace/run.h"
#include "trace/trace_writer.h"

namespace numprobe {
namespace {

TEST(Threads, APoolRunsEachTaskOnceAndPassesOnTheFirstFailure) {
  const std::unique_ptr<Workers> pool = make_thread_pool(4);
  std::vector<int> runs(40);
  for (size_t round = 0; round < 400; ++round)
    pool->run(round % 40 + 1, [&](size_t task) { ++runs[task]; });
  for (size_t task = 0; task < runs.size(); ++task) EXPECT_EQ(runs[task], 10 * (40 - task));
  try {
    in_parallel(*pool, 20, [](size_t task) {
      if (task >= 7) throw Error(std::to_string(task));
    });
    FAIL();
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "7");
  }
}

TEST(Threads, WritersAndReadersOfOneRunKeepApart) {
  constexpr int kRanks = 4;
  const ScratchFolder folder;
  const std::vector<float> values = normal_floats(140000, 3);
  const std::unique_ptr<Workers> pool = make_thread_pool(kRanks);
  in_parallel(*pool, kRanks, [&](size_t rank) {
    TraceWriter writer(folder / "run", {static_cast<int>(rank), kRanks},
                       {static_cast<int64_t>(rank % 2 * 3), 0});
    const Summary summary = summarize(view_of(values), *make_thread_pool(3));
    for (int64_t step = 0; step < 5; ++step) {
      writer.begin_step(step);
      Value value;
      value.dtype = DType::kFloat32;
      value.layout = view_of(values).layout;
      const ValueId id = writer.add_value(value);
      writer.add_summary(id, value.dtype, summary);
      writer.add_content(id, view_of(values), summary);
      writer.end_step();
    }
    writer.close();
  });
  const numprobe::Run run(folder / "run");
  std::vector<float> lasts(size_t{kRanks} * 3);
  in_parallel(*pool, kRanks, [&](size_t rank) {
    for (size_t index = 0; index < 3; ++index) {
      const Step step = run.load(static_cast<int>(rank), static_cast<int64_t>(2 + index));
      lasts[rank * 3 + index] =
          static_cast<const float*>(step.values.back().content_view().data)[values.size() - 1];
    }
  });
  EXPECT_EQ(lasts, std::vector<float>(lasts.size(), values.back()));
}

}  // namespace
}  // namespace numprobe
