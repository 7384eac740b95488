#include "kernels/summarize.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/element.h"
#include "kernels/position_keys.h"
#include "kernels/row_major_reader.h"
#include "kernels/row_sketcher.h"
#include "kernels/summary_blocks.h"

namespace numprobe {
namespace {

constexpr auto kLanes = static_cast<int64_t>(kBlockLanes);

// Adds less than a block: `count` elements from index `first` on, all in one block.
template <typename Element>
void add_lanes(const std::byte* elements, int64_t first, int64_t count, double mask_limit,
               Totals& totals) {
  Summary& partial = totals.partial;
  const BlockKeys keys = block_keys(static_cast<uint64_t>(first / kLanes));
  partial.count += count;
  for (size_t i = 0; i < static_cast<size_t>(count); ++i) {
    const size_t lane = static_cast<size_t>(first % kLanes) + i;
    const auto bits = load_bits<Element>(elements, i);
    partial.digest += keys.factor * keyed_bits(bits, lane, kWordKeys.data());
    const double value = Element::value(bits);
    if (const uint64_t special = special_class(value, mask_limit)) {
      ++(special == kNanClass    ? partial.nans
         : special == kHighClass ? partial.positive_infs
         : std::isinf(value)     ? partial.negative_infs
                                 : partial.masks);
      partial.pattern += keys.factor * special * kWordKeys[lane];
      continue;
    }
    partial.zeros += value == 0 ? 1 : 0;
    partial.min = std::min(partial.min, value);
    partial.max = std::max(partial.max, value);
    totals.sketch[lane ^ keys.shuffle] += is_subtracted(keys, lane) ? -value : value;
    totals.sum += value;
    totals.squares += static_cast<long double>(value) * value;
  }
}

Summary finish(const Totals& totals) {
  Summary summary = totals.partial;
  if (summary.ordinary() == 0) {
    summary.min = summary.max = 0;
    return summary;
  }
  summary.sketch = totals.sketch;
  summary.mean = static_cast<double>(totals.sum / static_cast<long double>(summary.ordinary()));
  summary.norm = static_cast<double>(std::sqrt(totals.squares));
  return summary;
}

// Maps a shard's row-major indices to those of the whole, in stretches that are consecutive in
// both.
class WholeIndex {
 public:
  WholeIndex(const Dims& shape, const Shard* shard) : axes_{{element_count(shape), 1}} {
    if (shard == nullptr) return;
    Dims whole_shape = shard->whole_shape;
    whole_shape.resize(shape.size(), 2);  // The parts of complex numbers.
    const Dims strides = row_major_strides(whole_shape);
    for (size_t dim = 0; dim < shard->offset.size(); ++dim) {
      origin_ += shard->offset[dim] * strides[dim];
    }
    axes_ = traversal({shape, strides});
    if (axes_.empty() || axes_.back().stride != 1) axes_.push_back({1, 1});
  }

  [[nodiscard]] int64_t stretch_from(int64_t index) const {
    return axes_.back().size - index % axes_.back().size;
  }

  [[nodiscard]] int64_t operator()(int64_t index) const {
    return origin_ + element_offset(axes_, index);
  }

 private:
  int64_t origin_ = 0;
  Axes axes_;
};

// Sketches the rows that end in a range of elements, as far as that has been summed.
class RowsOfRange {
 public:
  RowsOfRange(const TensorView& tensor, const std::vector<float>& signs, RowSketches* rows,
              int64_t begin)
      : width_(std::ssize(signs)) {
    if (rows == nullptr) return;
    sketcher_.emplace(tensor, signs, *rows);
    next_ = begin / width_;
  }

  void reach(int64_t index) {
    if (sketcher_) sketcher_->sketch(std::exchange(next_, index / width_), index / width_);
  }

 private:
  std::optional<RowSketcher> sketcher_;
  int64_t width_;
  int64_t next_ = 0;
};

Summary summarize_range(const TensorView& tensor, const WholeIndex& whole_index, int64_t begin,
                        int64_t end, RowsOfRange rows) {
  Totals totals;
  RowMajorReader reader(tensor);
  while (begin < end) {
    const int64_t first = whole_index(begin);
    int64_t count = std::min(end - begin, whole_index.stretch_from(begin));
    if (first % kLanes == 0 && count >= kLanes) {
      const size_t blocks = std::min(static_cast<size_t>(count / kLanes), kChunkBlocks);
      count = static_cast<int64_t>(blocks) * kLanes;
      add_blocks(tensor.dtype, reader.read(begin, count), static_cast<uint64_t>(first / kLanes),
                 blocks, totals);
    } else {
      count = std::min(count, kLanes - first % kLanes);
      visit_element(tensor.dtype, [&]<typename Element>(Element) {
        add_lanes<Element>(reader.read(begin, count), first, count, mask_limit(tensor.dtype),
                           totals);
      });
    }
    rows.reach(begin += count);
  }
  return finish(totals);
}

}  // namespace

Summary summarize(const TensorView& tensor, Workers& workers, const Shard* shard, RowCut cut) {
  if (is_complex(tensor.dtype)) return summarize(as_real(tensor), workers, shard);
  if (tensor.dtype == DType::kOpaque) throw std::invalid_argument("cannot summarise this dtype");
  const int64_t count = element_count(tensor.layout.shape);
  if (count == 0) return {};
  const WholeIndex whole_index(tensor.layout.shape, shard);
  const TaskSplit split(count);
  const std::vector<float> signs = row_signs(cut.width);
  const auto rows = cut.width > 0 ? std::make_shared<RowSketches>(cut, count / cut.width) : nullptr;
  const auto summarize_task = [&](size_t task) {
    return summarize_range(tensor, whole_index, split.begin(task), split.end(task),
                           {tensor, signs, rows.get(), split.begin(task)});
  };
  const auto summarize_tasks = [&] {
    std::vector<Summary> parts(split.tasks());
    workers.run(parts.size(), [&](size_t task) { parts[task] = summarize_task(task); });
    return std::accumulate(parts.begin(), parts.end(), Summary(), merge);
  };
  Summary whole = split.tasks() == 1 ? summarize_task(0) : summarize_tasks();
  whole.rows = rows;
  return whole;
}

std::shared_ptr<const RowSketches> sketch_rows(const TensorView& tensor, Workers& workers,
                                               RowCut cut) {
  const int64_t count = element_count(tensor.layout.shape);
  const TaskSplit split(count);
  const std::vector<float> signs = row_signs(cut.width);
  auto rows = std::make_shared<RowSketches>(cut, count / cut.width);
  const auto sketch_task = [&](size_t task) {
    RowsOfRange(tensor, signs, rows.get(), split.begin(task)).reach(split.end(task));
  };
  split.tasks() == 1 ? sketch_task(0) : workers.run(split.tasks(), sketch_task);
  return rows;
}

}  // namespace numprobe
