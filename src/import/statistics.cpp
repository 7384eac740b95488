#include "import/statistics.h"

#include <bit>
#include <cmath>
#include <functional>
#include <string>

#include "base/text.h"
#include "kernels/position_keys.h"

namespace numprobe {
namespace {

// Only that there is at least one is known.
void note_specials(const Statistics& statistics, DType dtype, Summary& summary) {
  const double max = statistics.max.value_or(0);
  const double min = statistics.min.value_or(0);
  if (std::isnan(max) || std::isnan(min)) {
    summary.nans = 1;
    return;
  }
  summary.positive_infs = max == HUGE_VAL ? 1 : 0;
  summary.negative_infs = min == -HUGE_VAL ? 1 : 0;
  summary.masks = std::isfinite(min) && min <= mask_limit(dtype) ? 1 : 0;
}

}  // namespace

std::optional<Summary> summary_from(const Statistics& statistics, DType dtype, const Dims& shape) {
  Summary summary;
  summary.count = element_count(shape) * (is_complex(dtype) ? 2 : 1);
  if (summary.count == 0) return summary;
  if (!statistics.max && !statistics.norm && statistics.checksum.empty()) return std::nullopt;
  note_specials(statistics, dtype, summary);
  const auto take = [&](std::optional<double> number, double& field) {
    summary.digest = mix(summary.digest ^ std::bit_cast<uint64_t>(number.value_or(0)));
    const bool is_sound = number && std::isfinite(*number) && summary.ordinary() == summary.count;
    if (is_sound) field = *number;
    return is_sound;
  };
  Summary::Excerpt& known = summary.excerpt.emplace();
  const bool has_max = take(statistics.max, summary.max);
  known.has_extremes = take(statistics.min, summary.min) && has_max;
  known.has_mean = take(statistics.mean, summary.mean);
  known.has_norm = take(statistics.norm, summary.norm);
  if (!statistics.checksum.empty()) {
    known.checksum = std::hash<std::string_view>{}(statistics.checksum);
    summary.digest = mix(summary.digest ^ *known.checksum);
  }
  if (!known.has_norm)
    summary.norm = summary.peak() / 2 * std::sqrt(static_cast<double>(summary.count));
  if (known.has_extremes && summary.min == summary.max) summary.mean = summary.min;
  if (known.has_extremes && summary.peak() == 0) summary.zeros = summary.count;
  return summary;
}

DType dtype_spelled(std::string_view name) {
  std::string plain = lowercase(name.substr(name.find('.') + 1));
  if (plain.starts_with("dt_")) plain.erase(0, 3);
  if (plain == "float") return DType::kFloat32;
  if (plain == "double") return DType::kFloat64;
  if (plain == "bf16") return DType::kBFloat16;
  return dtype_named(plain).value_or(DType::kOpaque);
}

}  // namespace numprobe
