#include "match/measure.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "graph/tolerances.h"

namespace numprobe {
namespace {

using enum Measure::State;

// Whether `masked` has masks where `plain` has very negative ordinary numbers. Those drown the rest
// of the sketch, so such a pair cannot be measured.
bool spells_masks_differently(const Summary& masked, const Summary& plain) {
  return masked.masks + masked.negative_infs > plain.masks + plain.negative_infs &&
         masked.nans == plain.nans && masked.positive_infs == plain.positive_infs &&
         masked.min > -kTolerances.measuring.mask_like &&
         plain.min < -kTolerances.measuring.mask_like;
}

// NaN hides what else a tensor holds from its statistics.
int special_class(const Summary& summary) {
  if (summary.nans > 0) return -1;
  return (summary.positive_infs > 0 ? 2 : 0) + (summary.negative_infs + summary.masks > 0 ? 1 : 0);
}

// No statistic can move further than the tensor does, once its own rounding is allowed for.
Measure compare_statistics(const Summary& golden, const Summary& target, double roundoff) {
  constexpr Summary::Excerpt kAll{true, true, true, std::nullopt};
  const Summary::Excerpt& a = golden.excerpt ? *golden.excerpt : kAll;
  const Summary::Excerpt& b = target.excerpt ? *target.excerpt : kAll;
  Measure measure;
  measure.scale = golden.norm > 0 ? golden.norm : target.norm;
  const bool has_checksums = a.checksum && b.checksum;
  if (has_checksums && a.checksum == b.checksum) {
    measure.state = kIdentical;
    return measure;
  }
  const double root = std::sqrt(static_cast<double>(golden.count));
  const double summing =
      (2 * roundoff + (roundoff > 0 ? info(DType::kFloat32).roundoff * root : 0)) * measure.scale;
  double extremes = 0;
  double sums = 0;
  if (a.has_extremes && b.has_extremes) {
    extremes = std::max(std::abs(golden.min - target.min), std::abs(golden.max - target.max));
  }
  if (a.has_mean && b.has_mean && roundoff > 0) sums = std::abs(golden.mean - target.mean) * root;
  if (a.has_norm && b.has_norm && roundoff > 0)
    sums = std::max(sums, std::abs(golden.norm - target.norm));
  measure.specials_differ = special_class(golden) != special_class(target);
  const bool is_blind = !(a.has_extremes && b.has_extremes) && !(a.has_norm && b.has_norm);
  if (is_blind && !measure.specials_differ && !has_checksums) return {};
  measure.state =
      has_checksums || measure.specials_differ || extremes + sums > 0 ? kDifferent : kAlike;
  measure.distance = std::max(extremes, sums - summing);
  if (roundoff == 0 && measure.state == kDifferent)
    measure.distance = std::max(measure.distance, 1.0);
  const double typical = std::sqrt(golden.peak() * golden.rms());
  const double relative =
      typical > 0 ? std::min(kTolerances.measuring.extremes_sample * extremes / typical, 2.0) : 0;
  measure.likely_distance = is_blind ? std::numeric_limits<double>::infinity()
                            : measure.state == kAlike
                                ? 0
                                : std::max(sums, std::max(relative, roundoff) * measure.scale);
  return measure;
}

Measure compare_summaries(const Value& golden_value, const Value& target_value) {
  const Summary& golden = *golden_value.summary;
  const Summary& target = *target_value.summary;
  const DType golden_type = golden_value.dtype;
  const DType target_type = target_value.dtype;
  if (golden.count != target.count) return {};
  if (golden.excerpt || target.excerpt) {
    return compare_statistics(golden, target,
                              std::max(info(golden_type).roundoff, info(target_type).roundoff));
  }
  Measure measure;
  measure.scale = golden.norm > 0 ? golden.norm : target.norm;
  if (golden_type == target_type && golden.digest == target.digest && golden.min == target.min &&
      golden.max == target.max && golden.zeros == target.zeros) {
    measure.state = kIdentical;
    return measure;
  }
  measure.specials_differ = golden.pattern != target.pattern;
  if (measure.specials_differ &&
      (spells_masks_differently(golden, target) || spells_masks_differently(target, golden))) {
    return {};
  }
  measure.state = kDifferent;
  measure.distance = length(golden.sketch - target.sketch);
  // The extremes cannot move further than the whole does, which bounds an unlucky sketch.
  if (golden_value.has_exact_extremes && target_value.has_exact_extremes) {
    measure.distance = std::max(
        {measure.distance, std::abs(golden.min - target.min), std::abs(golden.max - target.max)});
  }
  if (golden_type == target_type && !is_inexact(golden_type)) {
    measure.distance = std::max(measure.distance, 1.0);
  }
  return measure;
}

Axes arrangement(const Step& step, const Value& value) {
  if (value.relation == Relation::kRearranged) {
    return traversal_within(value.layout, step.values[value.base].layout);
  }
  return traversal(Layout::row_major(value.shape()));
}

// A transposed or broadcast view has no sketch of its own, but its base has.
Measure compare_through_bases(Sides sides, ValueId golden_id, ValueId target_id) {
  const Value& golden = sides.golden.values[golden_id];
  const Value& target = sides.target.values[target_id];
  const Value& golden_root =
      golden.relation == Relation::kRearranged ? sides.golden.values[golden.base] : golden;
  const Value& target_root =
      target.relation == Relation::kRearranged ? sides.target.values[target.base] : target;
  const Summary* golden_base = golden_root.summary.get();
  if (golden_base == nullptr || golden_base->count == 0 || !target_root.summary) return {};
  Measure measure = compare_summaries(golden_root, target_root);
  if (!measure.is_known()) return {};
  if (arrangement(sides.golden, golden) != arrangement(sides.target, target) &&
      golden_base->min != golden_base->max && !measure.likely_distance) {
    if (measure.relative() > kTolerances.measuring.same_base) return {};
    // The same elements in other places are as far apart as unrelated ones.
    measure.state = kDifferent;
    measure.distance = std::numbers::sqrt2 * measure.scale;
  }
  const double repeats = std::sqrt(Magnitude::of(sides.golden, golden_id).count /
                                   static_cast<double>(golden_base->count));
  measure.distance *= repeats;
  measure.scale *= repeats;
  return measure;
}

// Whether each axis of `coarse` is a run of axes of `fine`.
bool refines(const Dims& fine, const Dims& coarse) {
  size_t next = 0;
  for (const int64_t size : coarse) {
    int64_t product = 1;
    while (product < size && next < fine.size()) product *= fine[next++];
    if (product != size) return false;
  }
  return true;
}

}  // namespace

double Measure::error() const {
  return specials_differ ? std::numeric_limits<double>::infinity() : distance;
}

bool correspond(const Dims& a, const Dims& b) {
  return a == b || (element_count(a) == element_count(b) && (refines(a, b) || refines(b, a)));
}

Measure estimate(Sides sides, ValueId golden_id, ValueId target_id) {
  const Value& golden = sides.golden.values[golden_id];
  const Value& target = sides.target.values[target_id];
  const bool is_mask_and_number = (golden.dtype == DType::kBool && is_inexact(target.dtype)) ||
                                  (target.dtype == DType::kBool && is_inexact(golden.dtype));
  if (!correspond(golden.shape(), target.shape()) || is_mask_and_number) return {};
  if (golden.shard != target.shard) return {};
  if (!golden.summary || !target.summary) return compare_through_bases(sides, golden_id, target_id);
  return compare_summaries(golden, target);
}

Measure estimate_permuted(Sides sides, ValueId golden_id, ValueId target_id) {
  const Value& golden = sides.golden.values[golden_id];
  const Value& target = sides.target.values[target_id];
  if (!golden.summary || !target.summary || golden.shard != target.shard ||
      !is_inexact(golden.dtype) || !is_inexact(target.dtype) ||
      !std::ranges::is_permutation(golden.shape(), target.shape()))
    return {};
  return compare_statistics(*golden.summary, *target.summary,
                            info(coarser(golden.dtype, target.dtype)).roundoff);
}

Measure measure(Sides sides, ValueId golden_id, ValueId target_id, Workers& workers) {
  Measure result = estimate(sides, golden_id, target_id);
  const Value& golden = sides.golden.values[golden_id];
  const Value& target = sides.target.values[target_id];
  if (!result.is_known() || golden.content == nullptr || target.content == nullptr) return result;
  if (result.state == kIdentical) {
    result.exact = Difference{};
    return result;
  }
  const Difference exact = difference(golden.content_view(), target.content_view(), workers);
  // Squares of extreme float64 values leave the range of a double; the sketch is scaled.
  if (!std::isfinite(exact.distance) || (exact.distance == 0 && exact.max_absolute > 0))
    return result;
  result.exact = exact;
  result.distance = exact.distance;
  result.specials_differ = exact.special_mismatches > 0;
  return result;
}

}  // namespace numprobe
