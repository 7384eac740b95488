#include "check/synthesis.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "check/encoding.h"
#include "kernels/element.h"
#include "kernels/position_keys.h"

namespace numprobe {
namespace {

constexpr size_t kQuantiles = 256;
constexpr size_t kPalette = 4096;
// Among fewer, setting two to the extremes would spoil the mean.
constexpr size_t kFewElements = 32;

template <typename Rising>
double bisect(double low, double high, int rounds, const Rising& function) {
  while (rounds-- > 0) (function((low + high) / 2) < 0 ? low : high) = (low + high) / 2;
  return (low + high) / 2;
}

// Evenly spaced quantiles of a normal distribution that is squeezed into [0, 1] by the logistic
// function. That is bell-shaped, skewed or split in two, as the mean and the deviation demand.
std::vector<double> unit_quantiles(size_t count, double mean, double deviation) {
  std::vector<double> normal(count);
  for (size_t i = 0; i < count; ++i) {
    const double share = (static_cast<double>(i) + 0.5) / static_cast<double>(count);
    normal[i] = 4.91 * (std::pow(share, 0.14) - std::pow(1 - share, 0.14));  // Tukey's.
  }
  std::vector<double> quantiles(count);
  std::vector<double> odds(count);
  const auto average = [&](const auto& term) {
    return std::transform_reduce(quantiles.begin(), quantiles.end(), 0.0, std::plus(), term) /
           static_cast<double>(count);
  };
  bisect(-16, 4, 16, [&](double log_width) {
    std::ranges::transform(normal, odds.begin(), [width = std::exp(log_width)](double z) {
      return std::exp(-width * z);
    });
    bisect(-200, 200, 32, [&](double centre) {
      std::ranges::transform(odds, quantiles.begin(), [factor = std::exp(-centre)](double one) {
        return 1 / (1 + factor * one);
      });
      return average(std::identity()) - mean;
    });
    return std::sqrt(average([&](double x) { return (x - mean) * (x - mean); })) - deviation;
  });
  return quantiles;
}

// `size` numbers that are distributed as the summary says.
std::vector<double> palette_of(Summary summary, DType dtype, size_t size) {
  if (summary.excerpt && !summary.excerpt->has_extremes)
    std::tie(summary.min, summary.max) = std::pair(-1, 1);
  const auto part = [&](int64_t count) {
    const auto share =
        static_cast<double>(count) / static_cast<double>(std::max<int64_t>(summary.count, 1));
    return static_cast<size_t>(std::llround(share * static_cast<double>(size)));
  };
  std::vector<double> palette(part(summary.negative_infs), -HUGE_VAL);
  palette.insert(palette.end(), part(summary.masks), -info(dtype).largest);
  const bool is_all_zero = summary.zeros >= summary.ordinary();
  palette.insert(palette.end(), is_all_zero ? size : std::min(part(summary.zeros), size - 1), 0.0);
  const size_t rest = size - std::min(size, palette.size());
  const double range = summary.max - summary.min;
  const auto others = static_cast<double>(std::max<int64_t>(summary.ordinary() - summary.zeros, 1));
  double mean = summary.mean * static_cast<double>(summary.ordinary()) / others;
  const double rms = summary.norm / std::sqrt(others);
  double deviation = std::sqrt(std::max((rms - mean) * (rms + mean), 0.0));
  if (summary.excerpt && !(summary.excerpt->has_mean && summary.excerpt->has_norm)) {
    std::tie(mean, deviation) = std::pair(summary.min + range / 2, range / 4);
  }
  if (rest > 0 && range > 0 && std::isfinite(range)) {
    const std::vector<double> unit =
        unit_quantiles(std::min(rest, kQuantiles), (mean - summary.min) / range, deviation / range);
    for (size_t i = 0; i < rest; ++i) {
      const double place =
          std::max((static_cast<double>(i) + 0.5) * static_cast<double>(unit.size()) /
                           static_cast<double>(rest) -
                       0.5,
                   0.0);
      const auto below = static_cast<size_t>(place);
      palette.push_back(summary.min + range * std::lerp(unit[below],
                                                        unit[std::min(below + 1, unit.size() - 1)],
                                                        place - std::floor(place)));
    }
  }
  palette.resize(size, summary.max);
  return palette;
}

// A step that visits all of 0 ... count - 1, in no obvious order.
uint64_t stride_through(uint64_t count, uint64_t seed) {
  uint64_t stride = count * 5 / 8 + mix(seed) % (count / 16 + 1);
  while (std::gcd(stride, count) != 1) ++stride;
  return stride;
}

template <typename Bits>
void fill_integers(const Recipe& recipe, std::span<Bits> elements) {
  const Summary& summary = recipe.summary;
  const uint64_t count = elements.size();
  const auto low = static_cast<int64_t>(bits_nearest(
      recipe.has_ignore_index ? std::min(summary.max, 0.0) : summary.min, DType::kInt64));
  const bool is_mask = recipe.dtype == DType::kBool && summary.min < summary.max;
  const uint64_t range =
      is_mask ? count : bits_nearest(summary.max, DType::kInt64) - static_cast<uint64_t>(low) + 1;
  const double share = summary.excerpt && !summary.excerpt->has_mean ? 0.5 : summary.mean;
  const uint64_t stride = stride_through(std::min<uint64_t>(range, uint64_t{1} << 48), recipe.seed);
  for (uint64_t i = 0, offset = mix(~recipe.seed) % range; i < count;
       ++i, offset = (offset + stride) % range) {
    const uint64_t rising = count > 1 ? i * (range - 1) / (count - 1) : 0;
    elements[i] =
        is_mask
            ? Bits{static_cast<double>(offset) + 0.5 < share * static_cast<double>(count)}
            : static_cast<Bits>(static_cast<uint64_t>(low) + (recipe.is_sorted ? rising : offset));
  }
  for (uint64_t i = 1; recipe.repeats && !is_mask && i < count; i += 4)
    elements[i] = elements[i - 1];
  if (recipe.has_ignore_index)
    elements.back() = static_cast<Bits>(bits_nearest(summary.min, recipe.dtype));
}

template <typename Bits>
void fill_numbers(const Recipe& recipe, std::span<Bits> elements, Workers& workers) {
  const Summary& summary = recipe.summary;
  const size_t count = elements.size();
  const std::vector<double> numbers = palette_of(summary, recipe.dtype, std::min(count, kPalette));
  std::vector<Bits> palette(numbers.size());
  std::vector<Bits> jitter(numbers.size());  // The low bits that may be drawn anew.
  for (size_t i = 0; i < numbers.size(); ++i) {
    palette[i] = static_cast<Bits>(bits_nearest(numbers[i], recipe.dtype));
    const double room = std::min(numbers[i] - summary.min, summary.max - numbers[i]);
    if (sizeof(Bits) >= 4 && numbers[i] != 0 && room > std::abs(numbers[i]) / 1024) {
      jitter[i] = static_cast<Bits>((uint64_t{1} << (sizeof(Bits) == 4 ? 12 : 41)) - 1);
    }
  }
  if (count <= kPalette) {
    for (size_t i = 0; i < count; ++i) {
      const size_t other = mix(recipe.seed + i) % (i + 1);
      elements[i] = std::exchange(elements[other], palette[i]);
      if (other == i) elements[i] = palette[i];
    }
  } else {
    const TaskSplit split(static_cast<int64_t>(count));
    workers.run(split.tasks(), [&, seed = recipe.seed](size_t task) {
      for (auto i = static_cast<size_t>(split.begin(task)),
                end = static_cast<size_t>(split.end(task));
           i < end; ++i) {
        const uint64_t draw = mix(seed + i);
        elements[i] = static_cast<Bits>(palette[draw % kPalette] ^
                                        (static_cast<Bits>(draw >> 16) & jitter[draw % kPalette]));
      }
    });
  }
  if (count < kFewElements || (summary.excerpt && !summary.excerpt->has_extremes) ||
      summary.ordinary() == 0)
    return;
  const size_t place = mix(~recipe.seed) % count;
  elements[place] = static_cast<Bits>(bits_nearest(summary.min, recipe.dtype));
  elements[(place + count / 3) % count] =
      static_cast<Bits>(bits_nearest(summary.max, recipe.dtype));
}

}  // namespace

void synthesize(const Recipe& recipe, std::span<std::byte> memory, Workers& workers) {
  if (memory.empty()) return;
  visit_element(recipe.dtype, [&]<typename Element>(Element /*type*/) {
    using Bits = typename Element::Bits;
    const std::span elements(reinterpret_cast<Bits*>(memory.data()), memory.size() / sizeof(Bits));
    is_inexact(recipe.dtype) ? fill_numbers(recipe, elements, workers)
                             : fill_integers(recipe, elements);
  });
}

}  // namespace numprobe
