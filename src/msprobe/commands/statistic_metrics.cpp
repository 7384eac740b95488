#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "msprobe/commands/metrics.h"
#include "msprobe/commands/spelling.h"

namespace numprobe::msprobe {
namespace {

using Kind = DumpLeaf::Kind;
using enum Gap::Size;

Cell statistic_cell(std::optional<double> number, bool is_integer, bool is_bool) {
  if (!number) return {"None"};
  if (std::isnan(*number)) return {"Nan"};
  if (std::isinf(*number)) return {*number > 0 ? " inf" : " -inf"};
  if (is_bool) return {*number != 0 ? "True" : "False"};
  return is_integer ? Cell{fmt::format("{:.0f}", *number), Cell::Kind::kNumber} : Cell::of(*number);
}

std::array<std::optional<double>, 4> numbers_of(const DumpLeaf& leaf) {
  if (leaf.kind == Kind::kScalar) return {leaf.number, leaf.number, leaf.number, leaf.number};
  return {leaf.max, leaf.min, leaf.mean, leaf.norm};
}

bool is_truth(const Cell& cell) { return cell.text == "True" || cell.text == "False"; }

// The difference and the relative error of one statistic.
std::pair<Cell, Cell> statistic_metrics(const Row& row, size_t which, const Cell& target_cell,
                                        const Cell& golden_cell, bool is_version_8) {
  const auto both = [](std::string_view text) {
    return std::pair(Cell{std::string(text)}, Cell{std::string(text)});
  };
  if (!is_version_8 && target_cell.text == golden_cell.text) {
    return {{"0", Cell::Kind::kNumber}, {"0", Cell::Kind::kNumber}};
  }
  const std::optional<double> target = numbers_of(*row.leaf)[which];
  const std::optional<double> golden = numbers_of(*row.golden)[which];
  if (!target || !golden || is_truth(target_cell) || is_truth(golden_cell)) {
    const bool are_devices = is_device(*row.leaf) && is_device(*row.golden);
    return both(is_version_8 || are_devices ? kNotAvailable : "Diff");
  }
  const double change = *target - *golden;
  if (std::isnan(change)) return both("Nan");
  if (std::isinf(change)) return both(float_text(change));
  if (*golden == 0) return {Cell::of(change), {is_version_8 ? "N/A" : "inf"}};
  return {Cell::of(change), {float_text(std::abs(change / *golden) * 100) + '%'}};
}

Gap statistic_gap(const Row& row) {
  if (const auto gap = gap_of_shapes(row.golden->shape, row.leaf->shape)) return *gap;
  const auto target = numbers_of(*row.leaf);
  const auto golden = numbers_of(*row.golden);
  const auto size_of = [](std::optional<double> number) {
    return number && std::isfinite(*number) ? std::abs(*number) : 0;
  };
  // A mean near zero is mostly rounding, so it is held against the extremes.
  const double peak = std::max(size_of(golden[0]), size_of(golden[1]));
  std::optional<Gap> worst;
  for (size_t i = 0; i < target.size(); ++i) {
    if (!target[i] || !golden[i]) continue;
    const bool is_equal =
        target[i] == golden[i] || (std::isnan(*target[i]) && std::isnan(*golden[i]));
    Gap gap = gap_of(is_equal ? 0 : std::abs(*target[i] - *golden[i]),
                     std::max(peak, size_of(golden[i])), row);
    if (gap.size == kLarge) return gap;
    if (!worst || gap.size > worst->size) worst = std::move(gap);
  }
  return worst.value_or(Gap{kNotCompared, "it has no statistics on both sides"});
}

}  // namespace

void fill_statistics(const DumpLeaf* leaf, StatisticCells& cells) {
  if (leaf == nullptr) {
    cells.fill({std::string(kNotAvailable)});
  } else if (leaf->kind != Kind::kScalar) {
    const bool is_bool = leaf->dtype.ends_with("ool");
    const bool is_one = leaf->shape.empty();
    const auto numbers = numbers_of(*leaf);
    for (size_t i = 0; i < cells.size(); ++i) {
      const bool is_element = i < 2 || is_one;
      cells[i] = statistic_cell(numbers[i], is_element && leaf->has_integer_extremes,
                                is_element && is_bool);
    }
  } else if (leaf->type == "slice" || leaf->type == "torch.Size" ||
             leaf->type == "torch.memory_format") {
    cells.fill({"None"});
  } else if (leaf->number && (leaf->type == "bool" || !std::isfinite(*leaf->number))) {
    cells.fill(statistic_cell(leaf->number, false, true));
  } else {
    cells.fill({leaf->value, leaf->number ? Cell::Kind::kNumber : Cell::Kind::kText});
  }
}

Gap add_statistic_metrics(const Row& row, const StatisticCells& target,
                          const StatisticCells& golden, bool is_version_8,
                          std::vector<Cell>& cells) {
  const size_t first = cells.size();
  cells.insert(cells.end(), 2 * target.size(), {std::string(kNotAvailable)});
  for (size_t i = 0; row.golden != nullptr && i < target.size(); ++i) {
    std::tie(cells[first + i], cells[first + target.size() + i]) =
        statistic_metrics(row, i, target[i], golden[i], is_version_8);
  }
  const std::optional<Gap> gap = gap_without_elements(row);
  return gap ? *gap : statistic_gap(row);
}

Gap add_checksums(const Row& row, std::vector<Cell>& cells) {
  cells.push_back({checksum_text(*row.leaf)});
  cells.push_back(
      {row.golden != nullptr ? checksum_text(*row.golden) : std::string(kNotAvailable)});
  if (const std::optional<Gap> gap = gap_without_elements(row)) return *gap;
  if (row.leaf->md5.empty() || row.golden->md5.empty()) {
    return {kNotCompared, "it has no checksum on both sides"};
  }
  if (const auto gap = gap_of_shapes(row.golden->shape, row.leaf->shape)) return *gap;
  return row.leaf->md5 == row.golden->md5 ? Gap{} : Gap{kLarge, "its checksum differs"};
}

}  // namespace numprobe::msprobe
