#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "cuda/thread_work.h"
#include "kernels/difference.h"
#include "kernels/summarize.h"
#include "kernels/summary_blocks.h"
#include "reference_summary.h"
#include "samples.h"

namespace numprobe {
namespace {

using enum DType;

constexpr float kInf = std::numeric_limits<float>::infinity();

// Runs each test on every instruction set that this processor has.
class Kernels : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  Summary summary_of(const TensorView& tensor, const Shard* shard = nullptr) {
    return summarize(tensor, *workers, shard);
  }

  static void expect_near(const Summary& actual, const Summary& expected, double roundoff = 4e-7) {
    const auto exact_part = [](const Summary& s) {
      return std::tuple(s.count, s.nans, s.positive_infs, s.negative_infs, s.masks, s.zeros, s.min,
                        s.max, s.digest, s.pattern);
    };
    EXPECT_EQ(exact_part(actual), exact_part(expected));
    EXPECT_NEAR(actual.norm, expected.norm, 2 * roundoff * expected.norm);
    EXPECT_NEAR(actual.mean, expected.mean, 2 * roundoff * expected.rms());
    EXPECT_LE(length(actual.sketch - expected.sketch), roundoff * expected.norm);
  }

  void expect_reference(const TensorView& tensor) {
    const bool is_double = info(tensor.dtype).component == kFloat64;
    expect_near(summary_of(tensor), reference::summarize(tensor), is_double ? 4e-15 : 4e-7);
  }

  std::unique_ptr<Workers> workers = make_thread_pool(3);
};

TEST_P(Kernels, SketchRowsAsTheFormatSays) {
  std::vector<float> numbers(40);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  numbers[21] = -kInf;
  const TensorView tensor{numbers.data(), kFloat32, Layout::row_major({2, 20})};
  const auto rows = summarize(tensor, *workers, nullptr, {20}).rows;
  EXPECT_FLOAT_EQ(rows->view()[0].norm, std::sqrt(2470.0F));
  EXPECT_EQ(rows->view()[0].buckets,
            (std::array<float, 16>{-16, 16, -20, 22, 4, 5, -6, 7, 8, 9, -10, 11, 12, 13, 14, 15}));
  EXPECT_EQ(rows->view()[1].buckets[1], 37);
  EXPECT_EQ(sketch_rows(tensor, *workers, {20, 4})->view()[0].buckets,
            (std::array<float, 16>{8, 43, -22, 55}));
  numbers[3] = kInf;
  EXPECT_TRUE(std::isnan(sketch_rows(tensor, *workers, {20})->view()[0].norm));
}

TEST_P(Kernels, GiveARowTheSameSketchInAnyBatch) {
  for (const int64_t width : {1, 15, 48, 577, 5000}) {
    const int64_t count = 200'000 / width;
    const std::vector<float> numbers = normal_floats(static_cast<size_t>(count * width), 1);
    const TensorView tensor{numbers.data(), kFloat32, Layout::row_major({count, width})};
    const Summary summary = summarize(tensor, *workers, nullptr, {width});
    EXPECT_EQ(summary.digest, summary_of(tensor).digest);
    EXPECT_EQ(summary.rows->numbers, sketch_rows(tensor, *workers, {width})->numbers);
    for (int64_t row = 0; row < count; row += count / 7) {
      const TensorView alone{&numbers[static_cast<size_t>(row * width)], kFloat32,
                             Layout::row_major({width})};
      const Summary own = summarize(alone, *workers, nullptr, {width});
      EXPECT_EQ(distance(own.rows->view()[0], summary.rows->view()[row]), 0);
      EXPECT_NEAR(own.rows->view()[0].norm, own.norm, 1e-6 * own.norm);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, Kernels, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

// The CUDA kernel's threads, one after another.
Summary summary_by_threads(const TensorView& tensor, const Shard* shard, int64_t threads) {
  const SummaryJob job = job_for(tensor, shard).value();
  std::array<ThreadTotals, kGroupLanes> owners{};
  owners.fill(no_totals());
  alignas(16) const auto keys = kWordKeys;
  const auto of_lane = [&](const PackedBlock& /*own*/, int /*lane*/, int64_t unit) {
    return packed_block(job, unit);
  };
  visit_element(job.dtype, [&](auto element) {
    for (int64_t thread = 0; thread < threads; ++thread) {
      add_totals(owners[thread % kGroupLanes],
                 run_thread<decltype(element)>(job, thread, threads, keys.data(), of_lane));
    }
  });
  RowCounts counts{};
  RowFigures figures{};
  write_row(owners.data(), counts, figures);
  return summary_of(counts, figures);
}

TEST_P(Kernels, TheThreadsOfTheCudaKernelGiveTheSame) {
  std::mt19937_64 random = seeded(5);
  const std::vector<float> normal = normal_floats(20000, 5);
  std::vector<uint64_t> bits(8000);
  std::ranges::generate(bits, std::ref(random));
  const Shard rows{{90, 53}, {7, 0}, false};
  const Shard box{{90, 200}, {7, 31}, false};
  for (const Shard* shard : {static_cast<const Shard*>(nullptr), &rows, &box}) {
    for (const Layout& layout : {Layout::row_major({70, 53}), Layout{{70, 53}, {1, 70}}}) {
      for (int code = 0; code <= static_cast<int>(kLast); ++code) {
        const TensorView tensor = code == 0
                                      ? TensorView{normal.data(), kFloat32, layout}
                                      : TensorView{bits.data(), static_cast<DType>(code), layout};
        SCOPED_TRACE(info(tensor.dtype).name);
        const Summary expected = summary_of(tensor, shard);
        expect_near(summary_by_threads(tensor, shard, 32), expected, 1e-6);
        expect_near(summary_by_threads(tensor, shard, 256), expected, 1e-6);
      }
    }
  }
}

TEST_P(Kernels, TheCudaKernelReadsTransposedHeadsAndAlignedShardsInWholeBlocks) {
  std::vector<float> values = normal_floats(60000, 6);
  values[70] = NAN;
  values[9000] = -INFINITY;
  const Layout heads{{3, 4, 37, 128}, {int64_t{37} * 512, 128, 512, 1}};
  const Layout halves{{101, 64}, {128, 1}};
  const Shard columns{{101, 256}, {0, 128}, false};
  for (const auto& [layout, shard] : std::initializer_list<std::pair<Layout, const Shard*>>{
           {heads, nullptr}, {halves, nullptr}, {halves, &columns}}) {
    const TensorView tensor{values.data(), kFloat32, layout};
    EXPECT_EQ(job_for(tensor, shard).value_or(SummaryJob{}).packed_blocks,
              element_count(layout.shape) / 64);
    expect_near(summary_by_threads(tensor, shard, 64), summary_of(tensor, shard), 1e-6);
  }
}

TEST_P(Kernels, RunOnTheChosenTarget) { EXPECT_STREQ(simd_target(), hwy::TargetName(GetParam())); }

TEST_P(Kernels, AnyBitsOfAnyTypeMatchTheReference) {
  std::mt19937_64 random = seeded(1);
  for (int code = 1; code <= static_cast<int>(kLast); ++code) {
    const auto dtype = static_cast<DType>(code);
    for (const int64_t count : {0, 1, 63, 64, 65, 4096 + 64 + 7}) {
      SCOPED_TRACE(std::string(info(dtype).name) + " x " + std::to_string(count));
      std::vector<uint64_t> words(static_cast<size_t>(2 * count));
      // Doubles near the top of their range have a norm that is not a double.
      const uint64_t mask = info(dtype).component == kFloat64 ? ~(uint64_t{1} << 57) : ~uint64_t{0};
      for (uint64_t& word : words) word = random() & mask;
      expect_reference({words.data(), dtype, Layout::row_major({count})});
    }
  }
}

TEST_P(Kernels, EveryHalfPrecisionValueMatchesTheReference) {
  std::vector<uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  expect_reference(view_of(all, kFloat16));
  expect_reference(view_of(all, kBFloat16));
}

TEST_P(Kernels, HugeTinyAndSubnormalNumbersKeepTheirNorm) {
  for (const float scale : {1.0F, 1e30F, 1e-30F, 1e-42F})
    expect_reference(view_of(normal_floats(5000, 2, scale)));
  for (const double scale : {1e300, 1e-300})
    expect_reference(view_of(std::vector<double>(500, scale), kFloat64));
  const std::vector<uint16_t> two_thousands(10'000, 0x67d0);
  EXPECT_DOUBLE_EQ(summary_of(view_of(two_thousands, kFloat16)).norm, 200'000);
}

TEST_P(Kernels, SpecialElementsDoNotHideTheRest) {
  std::vector<float> values = normal_floats(9000, 3);
  values[5] = NAN;
  values[4100] = kInf;
  values[4101] = -kInf;
  values[8999] = std::numeric_limits<float>::lowest();
  values[17] = -0.0F;
  expect_reference(view_of(values));
  const Summary summary = summary_of(view_of(values));
  EXPECT_EQ(summary.ordinary(), 8996);
  EXPECT_LT(summary.peak(), 6);
}

TEST_P(Kernels, StridedViewsMatchTheReference) {
  const std::vector<float> memory = normal_floats(40'000, 4);
  for (const Layout& layout : {Layout{{}, {}}, Layout{{3, 0, 2}, {0, 2, 1}},
                               Layout{{200, 190}, {1, 200}}, Layout{{70, 130}, {0, 1}},
                               Layout{{70, 130}, {1, 0}}, Layout{{2, 4, 50, 16}, {3200, 16, 64, 1}},
                               Layout{{3, 5000}, {10'001, 2}}, Layout{{90, 8}, {2, 1}}}) {
    expect_reference({memory.data() + 1, kFloat32, layout});
  }
  expect_reference({memory.data(), kComplex64, {{30, 40}, {1, 30}}});
}

TEST_P(Kernels, ShardsAddUpToTheWhole) {
  const Dims shape{5, 300, 70};
  std::vector<float> values = normal_floats(static_cast<size_t>(element_count(shape)), 5);
  values[777] = -kInf;
  const Layout whole = Layout::row_major(shape);
  const Summary expected = summary_of({values.data(), kFloat32, whole});
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    Summary sum;
    const int64_t cut = shape[dim] / 3;
    for (const auto& [first, size] :
         {std::pair(int64_t{0}, cut), std::pair(cut, shape[dim] - cut)}) {
      Shard shard{shape, Dims(3, 0)};
      shard.offset[dim] = first;
      Layout part = whole;
      part.shape[dim] = size;
      sum = merge(sum,
                  summary_of({values.data() + first * whole.strides[dim], kFloat32, part}, &shard));
    }
    expect_near(sum, expected);
  }
}

TEST_P(Kernels, DifferenceMatchesAPlainLoop) {
  std::vector<float> golden = normal_floats(70'001, 6);
  const std::vector<float> noise = normal_floats(golden.size(), 7, 2e-3F);
  std::vector<double> target(golden.size());
  golden[3] = 0;
  std::ranges::transform(golden, noise, target.begin(), std::plus{});
  Difference expected{0, 0, 0, 0, 0, 0, 1};
  double golden_squares = 0;
  double target_squares = 0;
  const auto count = static_cast<double>(golden.size());
  for (size_t i = 2; i < golden.size(); ++i) {
    const double error = std::abs(target[i] - golden[i]);
    const double relative = error / (golden[i] == 0 ? 0x1p-23 : std::abs(golden[i]));
    expected.cosine += target[i] * golden[i];
    golden_squares += double{golden[i]} * golden[i];
    target_squares += target[i] * target[i];
    expected.distance += error * error;
    expected.max_absolute = std::max(expected.max_absolute, error);
    expected.max_relative = std::max(expected.max_relative, relative);
    expected.within_thousandth += relative < 1e-3 ? 1 : 0;
    expected.within_five_thousandths += relative < 5e-3 ? 1 : 0;
  }
  golden[0] = std::numeric_limits<float>::lowest();
  target[0] = -std::numeric_limits<double>::infinity();
  target[1] = NAN;
  const Difference actual = difference(view_of(golden), view_of(target, kFloat64), *workers);
  EXPECT_NEAR(actual.cosine, expected.cosine / std::sqrt(golden_squares * target_squares), 1e-12);
  EXPECT_NEAR(actual.distance, std::sqrt(expected.distance), 1e-12);
  EXPECT_EQ(actual.max_absolute, expected.max_absolute);
  EXPECT_EQ(actual.max_relative, expected.max_relative);
  EXPECT_NEAR(actual.within_thousandth, (expected.within_thousandth + 1) / count, 1e-12);
  EXPECT_NEAR(actual.within_five_thousandths, (expected.within_five_thousandths + 1) / count,
              1e-12);
  EXPECT_EQ(actual.special_mismatches, 1);
}

// The vectors of docs/format.md.
TEST_P(Kernels, DigestAndSketchAreThoseOfTheFormat) {
  const Summary small = summary_of(view_of(std::vector<float>{1, 3, 2, 0}));
  EXPECT_EQ(small.digest, 0xf8752c5cab400000);
  Sketch sketch{};
  sketch[40] = -3;
  sketch[41] = -1;
  sketch[43] = -2;
  EXPECT_EQ(Sketch(small.sketch), sketch);
  std::vector<int64_t> range(1000);
  std::iota(range.begin(), range.end(), 0);
  const Summary large = summary_of(view_of(range, kInt64));
  EXPECT_EQ(large.digest, 0xe1f4265ab2da8b48);
  sketch = large.sketch;
  EXPECT_EQ(std::tuple(sketch[0], sketch[1], sketch[63]), std::tuple(-3194, 2200, -218));
  const Summary special =
      summary_of(view_of(std::vector<uint16_t>{0x7fc0, 0xff80, 0x3f80}, kBFloat16));
  EXPECT_EQ(special.digest, 0xb12d3d57c7fd27c0);
  EXPECT_EQ(special.pattern, 0xbb3e793a288e4136);
}

TEST(Summary, IsTheSameForAnyNumberOfThreads) {
  const std::vector<float> values = normal_floats(300'007, 8);
  const Summary alone = summarize(view_of(values), *make_thread_pool(1));
  const Summary shared = summarize(view_of(values), *make_thread_pool(5));
  EXPECT_EQ(std::tuple(alone.digest, alone.norm, alone.mean, Sketch(alone.sketch)),
            std::tuple(shared.digest, shared.norm, shared.mean, Sketch(shared.sketch)));
}

TEST(Summary, DigestSeesEverySwapAndBitFlip) {
  const auto workers = make_thread_pool(1);
  std::vector<float> values = normal_floats(1000, 9);
  const uint64_t digest = summarize(view_of(values), *workers).digest;
  std::mt19937_64 random = seeded(10);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<float> changed = values;
    float& first = changed[random() % 500];
    if (trial % 2 == 0) {
      std::swap(first, changed[500 + random() % 500]);
    } else {
      first = std::bit_cast<float>(std::bit_cast<uint32_t>(first) ^ (1U << (random() % 32)));
    }
    EXPECT_NE(summarize(view_of(changed), *workers).digest, digest);
  }
}

TEST(Summary, SketchEstimatesTheDistanceOfDenseAndOneColumnErrors) {
  constexpr int kTrials = 100;
  const auto workers = make_thread_pool(1);
  int within_fifth = 0;
  for (uint64_t trial = 0; trial < kTrials; ++trial) {
    std::vector<float> error = normal_floats(size_t{128} * 64, trial);
    for (size_t i = 0; i < error.size() && trial % 2 == 0; ++i)
      error[i] = i % 64 == trial / 2 ? 1 : 0;
    const Summary summary = summarize(view_of(error), *workers);
    const double ratio = length(summary.sketch) / summary.norm;
    EXPECT_NEAR(ratio, 1, 0.4);
    within_fifth += std::abs(ratio - 1) < 0.2 ? 1 : 0;
  }
  EXPECT_GE(within_fifth, 0.93 * kTrials);
}

TEST(Layout, AnArrangementDoesNotDependOnHowItsBaseLiesInMemory) {
  const Axes transposed{{3, 1}, {4, 3}};
  EXPECT_EQ(traversal_within({{3, 4}, {1, 3}}, Layout::row_major({4, 3})), transposed);
  EXPECT_EQ(traversal_within({{3, 4}, {4, 1}}, {{4, 3}, {1, 4}}), transposed);
  EXPECT_EQ(footprint({{5, 3, 4}, {0, 1, 3}}), footprint(Layout::row_major({12})));
}

}  // namespace
}  // namespace numprobe
