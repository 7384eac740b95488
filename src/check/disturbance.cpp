#include "check/disturbance.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/difference.h"
#include "kernels/element.h"
#include "kernels/position_keys.h"
#include "kernels/summarize.h"

namespace numprobe {

double disturb(void* elements, DType dtype, int64_t count, Perturbation kind, uint64_t seed) {
  if (count == 0) return 0;
  const DTypeInfo& type = info(dtype);
  const double mask = mask_limit(type.component);
  return visit_element(type.component, [&]<typename Element>(Element /*type*/) {
    using Bits = typename Element::Bits;
    const std::span all(static_cast<Bits*>(elements),
                        static_cast<size_t>(count) * (is_complex(dtype) ? 2 : 1));
    const auto value = [](Bits bits) { return static_cast<double>(Element::value(bits)); };
    const auto is_ordinary = [&](Bits bits) {
      return value(bits) > mask && std::abs(value(bits)) < type.largest / 2;
    };
    double squares = 0;
    double changes = 0;
    for (size_t i = 0; i < all.size(); ++i) {
      const double before = value(all[i]);
      if (!is_ordinary(all[i])) continue;
      squares += before * before;
      if (kind == Perturbation::kSwap || std::abs(before) < 2 * type.smallest) continue;
      // Noise is one or two units in the last place, so that no dtype rounds it away.
      constexpr std::array<int, 4> kUnits{-2, -1, 1, 2};
      all[i] = static_cast<Bits>(
          kind == Perturbation::kBit ? all[i] ^ 1 : all[i] + kUnits[mix(seed + i) % kUnits.size()]);
      changes += (value(all[i]) - before) * (value(all[i]) - before);
    }
    if (kind == Perturbation::kSwap && is_ordinary(all.front()) && is_ordinary(all.back())) {
      changes = 2 * std::pow(value(all.front()) - value(all.back()), 2);
      std::swap(all.front(), all.back());
    }
    return squares > 0 ? std::sqrt(changes / squares) : 0;
  });
}

Change largest_change(const std::vector<TensorView>& plain, const std::vector<TensorView>& rerun,
                      Workers& workers) {
  // A result that should be zero, as the gradient of a bias before a norm, is held against the
  // others.
  constexpr double kOfOthers = 0.1;
  double least_rms = 0;
  for (const TensorView& result : plain) {
    if (plain.size() > 1 && is_inexact(result.dtype))
      least_rms = std::max(least_rms, kOfOthers * summarize(result, workers).rms());
  }
  Change largest;
  for (size_t i = 0; i < std::min(plain.size(), rerun.size()); ++i) {
    const double roundoff = info(plain[i].dtype).roundoff;
    if (roundoff == 0 || plain[i].layout.shape != rerun[i].layout.shape) continue;
    const Difference found = difference(rerun[i], plain[i], workers);
    double relative = found.special_mismatches > 0 ? HUGE_VAL : 0;
    if (relative == 0 && found.distance > 0) {
      relative =
          found.distance /
          std::max(
              {summarize(plain[i], workers).norm, summarize(rerun[i], workers).norm,
               least_rms * std::sqrt(static_cast<double>(element_count(plain[i].layout.shape)))});
    }
    if (largest.roundoff == 0 || relative / roundoff > largest.relative / largest.roundoff)
      largest = {relative, roundoff, static_cast<int64_t>(i)};
  }
  return largest;
}

}  // namespace numprobe
