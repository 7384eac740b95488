#include "tokens/row_layout.h"

#include <algorithm>
#include <unordered_set>

namespace numprobe {

std::vector<RowLayout> possible_layouts(const ModelInputs& inputs, const Tensor& tensor,
                                        int64_t width, int ranks) {
  const auto [a, b] = inputs.shape;
  const auto [x, y] = tensor.axes;
  const int64_t rows = std::max(x, 1) * int64_t{y};
  std::vector<RowLayout> layouts;
  // For a tensor of [high, wide] tokens, which may be flattened or have its axes the other way.
  const auto add = [&, x = x](int64_t high, int64_t wide, int64_t i, int64_t j) {
    const bool is_line = high == 1 || wide == 1;
    if (is_line || x == 0 || x == 1 || x == high)
      layouts.push_back({{wide, 1}, {i, j}, {i + high, j + wide}});
    if (!is_line && (x == 0 || x == 1 || x == wide))
      layouts.push_back({{1, high}, {i, j}, {i + high, j + wide}});
  };
  if (rows == a * b) add(a, b, 0, 0);
  if (rows >= a * b || rows == 0 || a * b % rows != 0) return layouts;
  if (rows == b && x <= 1) layouts.push_back({{0, 1}, {}, {a, b}});
  if (rows == a && x == 0 && width != b) layouts.push_back({{1, 0}, {}, {a, b}});
  const int64_t parts = a * b / rows;
  for (int64_t part = 0; part < parts && parts <= ranks && x > 0; ++part) {
    if (b % parts == 0) add(a, b / parts, 0, part * (b / parts));
    if (a % parts == 0) add(a / parts, b, part * (a / parts), 0);
  }
  return layouts;
}

int64_t row_of(const RowLayout& layout, const Tensor& tensor, int64_t i, int64_t j) {
  if (i < layout.first[0] || i >= layout.end[0] || j < layout.first[1] || j >= layout.end[1])
    return -1;
  const int64_t row =
      (i - layout.first[0]) * layout.strides[0] + (j - layout.first[1]) * layout.strides[1];
  if (tensor.subset == nullptr) return row;
  const auto found =
      std::ranges::lower_bound(*tensor.subset, row, {}, &RowSubset::value_type::first);
  return found != tensor.subset->end() && found->first == row ? found->second : -1;
}

std::optional<RowSubset> RowFinder::find(const RowsView& some) {
  // A device may sum a copy in another order.
  constexpr float kSame = 1e-5F;
  if (by_norm_.empty()) {
    for (int32_t row = 0; row < whole_.count; ++row) {
      if (!std::isnan(whole_[row].norm)) by_norm_.emplace_back(whole_[row].norm, row);
    }
    std::ranges::sort(by_norm_);
  }
  RowSubset subset;
  std::unordered_set<int32_t> taken;
  for (int32_t row = 0; row < some.count; ++row) {
    const RowSketch sketch = some[row];
    const float slack = kSame * sketch.norm;
    auto found = std::ranges::lower_bound(by_norm_, std::pair(sketch.norm - slack, 0));
    const auto is_near = [&] {
      return found != by_norm_.end() && found->first <= sketch.norm + slack;
    };
    bool is_repeat = false;
    for (; is_near(); ++found) {
      if (distance(whole_[found->second], sketch) > slack) continue;
      if (taken.insert(found->second).second) break;
      is_repeat = true;
    }
    if (!is_near() && !is_repeat) return std::nullopt;
    if (is_near()) subset.emplace_back(found->second, row);
  }
  std::ranges::sort(subset);
  return subset;
}

}  // namespace numprobe
