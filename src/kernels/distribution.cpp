#include "kernels/distribution.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/row_major_reader.h"

namespace numprobe {
namespace {

void add_counts(std::span<const double> numbers, const DistributionRequest& request,
                Distribution& distribution) {
  if (!request.bounds.empty()) {
    int64_t above = std::ranges::count_if(numbers, [](double x) { return !std::isnan(x); });
    for (size_t bin = 0; bin < request.bounds.size(); ++bin) {
      const int64_t rest = std::ranges::count_if(
          numbers, [bound = request.bounds[bin]](double x) { return x > bound; });
      distribution.histogram[bin] += above - rest;
      above = rest;
    }
    distribution.histogram.back() += above;
  }
  for (size_t i = 0; i < distribution.ranges.size() / 2; ++i) {
    const NarrowFormat format = kNarrowFormats[i];
    distribution.ranges[2 * i] +=
        std::ranges::count_if(numbers, [&](double x) { return std::abs(x) >= format.overflow; });
    distribution.ranges[2 * i + 1] += std::ranges::count_if(
        numbers, [&](double x) { return x != 0 && std::abs(x) <= format.underflow; });
  }
  for (int64_t& tiny : distribution.tiny)
    tiny += std::ranges::count_if(numbers, [&](double x) { return std::abs(x) < request.tiny; });
}

}  // namespace

Distribution distribution_of(const TensorView& tensor, const DistributionRequest& request,
                             Workers& workers) {
  constexpr int64_t kStretch = 2048;
  const TensorView real = as_real(tensor);
  const int64_t count = element_count(real.layout.shape);
  Distribution whole{Dims(request.bounds.empty() ? 0 : request.bounds.size() + 1),
                     Dims(request.ranges ? 2 * kNarrowFormats.size() : 0),
                     Dims(request.tiny > 0 ? 1 : 0),
                     {}};
  const TaskSplit split(count);
  std::vector<Distribution> parts(split.tasks(), whole);
  if (request.directions) whole.directions.resize(static_cast<size_t>((count + 7) / 8));
  workers.run(parts.size(), [&](size_t task) {
    NumberReader reader(real);
    std::array<double, kStretch> buffer{};
    for (int64_t first = split.begin(task); first < split.end(task); first += kStretch) {
      const std::span numbers(buffer.data(),
                              static_cast<size_t>(std::min(kStretch, split.end(task) - first)));
      reader.read(first, numbers);
      add_counts(numbers, request, parts[task]);
      for (size_t i = 0; request.directions && i < numbers.size(); ++i) {
        whole.directions[(static_cast<size_t>(first) + i) / 8] |=
            static_cast<uint8_t>((numbers[i] > 0 ? 1U : 0U) << i % 8);
      }
    }
  });
  for (const Distribution& part : parts) {
    for (const auto counts : {&Distribution::histogram, &Distribution::ranges, &Distribution::tiny})
      std::ranges::transform(whole.*counts, part.*counts, (whole.*counts).begin(), std::plus{});
  }
  return whole;
}

// Odd, so that it does not keep to one column.
int64_t sample_stride(int64_t count) {
  constexpr int64_t kWanted = 512;
  return count / kWanted | 1;
}

std::vector<double> sample_of(const TensorView& tensor) {
  const TensorView real = as_real(tensor);
  const int64_t count = element_count(real.layout.shape);
  NumberReader reader(real);
  std::vector<double> sample;
  for (int64_t index = 0; index < count; index += sample_stride(count))
    reader.read(index, {&sample.emplace_back(), 1});
  return sample;
}

}  // namespace numprobe
