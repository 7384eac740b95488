#include "follow/replacement.h"

#include <cmath>

#include "graph/tolerances.h"

namespace numprobe {
namespace {

constexpr Tolerances::Following kFollowing = kTolerances.following;

// The same elements in another order, as a square weight has that one run transposes.
bool is_permuted(const Summary& golden, const Summary& own, double error, double roundoff) {
  const auto agree = [&](double a, double b, double size) {
    return std::abs(a - b) <= std::max(kTolerances.matching.same_result, 2 * roundoff) * size;
  };
  return error > kTolerances.matching.related_result && agree(golden.norm, own.norm, golden.norm) &&
         agree(golden.min, own.min, golden.peak()) && agree(golden.max, own.max, golden.peak());
}

}  // namespace

Fit fit_of(Sides sides, ValueId golden_id, ValueId own_id) {
  using enum Fit::Kind;
  const Value& golden = sides.golden.values[golden_id];
  const Value& own = sides.target.values[own_id];
  const Summary* statistics = sides.golden.statistics_of(golden_id);
  if (!correspond(golden.shape(), own.shape()) || golden.shard != own.shard ||
      is_inexact(golden.dtype) != is_inexact(own.dtype) || !own.summary ||
      is_complex(golden.dtype) != is_complex(own.dtype) ||
      is_quantised(golden.dtype) != is_quantised(own.dtype))
    return {kOtherForm};
  const Measure measure = estimate(sides, golden_id, own_id);
  if (own.summary->count == 0 || (measure.is_known() && measure.error() == 0)) return {kEqual};
  if (statistics == nullptr || sides.golden.content_of(golden_id).data == nullptr)
    return {kNotKept};
  const double error = measure.specials_differ ? HUGE_VAL : measure.relative();
  const double roundoff = info(coarser(golden.dtype, own.dtype)).roundoff;
  if (roundoff > 0 && is_permuted(*statistics, *own.summary, measure.relative(), roundoff))
    return {kOtherForm};
  return {kReplaceable, error};
}

Replacement replacement_by(const Step& golden, ValueId value, std::string label) {
  const Summary& summary = *golden.statistics_of(value);
  return {.label = std::move(label),
          .golden = golden.content_of(value),
          .value = value,
          .digest = summary.digest,
          .has_masks = summary.masks > 0};
}

double loss_scale_between(Sides sides, ValueId golden, ValueId own) {
  const double bits =
      std::log2(Magnitude::of(sides.target, own).norm / Magnitude::of(sides.golden, golden).norm);
  const bool is_scale = std::abs(bits) > kFollowing.fewest_scale_bits &&
                        std::abs(bits - std::round(bits)) < kTolerances.matching.near_result;
  return is_scale ? std::exp2(std::round(bits)) : 1;
}

bool are_drawn_alike(const Summary& golden, const Summary& own, bool are_masks) {
  const auto count = static_cast<double>(own.count);
  const double margin = kFollowing.draw_deviations * std::sqrt(2 / count);
  if (are_masks)
    return std::abs(static_cast<double>(golden.zeros - own.zeros)) <= margin * count / 2;
  const double size = std::max(golden.rms(), own.rms());
  return std::abs(golden.mean - own.mean) <= margin * size &&
         std::abs(golden.rms() - own.rms()) <= margin * size;
}

}  // namespace numprobe
