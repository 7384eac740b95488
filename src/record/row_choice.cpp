#include "record/row_choice.h"

#include <algorithm>
#include <utility>

#include "trace/format.h"

namespace numprobe {
namespace {

constexpr size_t kMostRowBytes = kMaxRecordBytes - 64;  // A tensor's rows are one record.
constexpr int64_t kMostKeptIntegers = int64_t{1} << 23;

bool has_rows(const TensorView& tensor) {
  return is_inexact(tensor.dtype) && !is_complex(tensor.dtype) && !tensor.layout.shape.empty() &&
         element_count(tensor.layout.shape) > 0;
}

RowCut within_limit(const TensorView& tensor, RowCut cut) {
  const RowsView rows{nullptr, element_count(tensor.layout.shape) / cut.width, cut};
  return rows.bytes() <= kMostRowBytes ? cut : RowCut{};
}

// A row holds the weights of one output: one element of a bias, or one filter.
RowCut weight_cut(const TensorView& tensor) {
  if (!has_rows(tensor)) return {};
  const Dims& shape = tensor.layout.shape;
  const bool is_matrix = shape.size() == 2 || (shape.size() == 3 && shape.back() > 7);
  // Nobody fuses a table of the vocabulary, which has most of a small model's rows.
  if (shape.size() == 2 && shape[0] > 1000 && shape[0] > 16 * shape[1]) return {};
  const int64_t width = is_matrix ? shape.back() : element_count(shape) / shape[0];
  return within_limit(tensor, {width, std::min(kWeightRowBuckets, static_cast<size_t>(width))});
}

}  // namespace

RowCut activation_cut(const TensorView& tensor) {
  const Dims& shape = tensor.layout.shape;
  return has_rows(tensor) && (shape.size() == 2 || shape.size() == 3)
             ? within_limit(tensor, {shape.back()})
             : RowCut{};
}

bool may_describe_tokens(const TensorView& tensor) {
  const Dims& shape = tensor.layout.shape;
  const size_t most_axes = tensor.dtype == DType::kBool ? 2 : 3;
  return !is_inexact(tensor.dtype) && !shape.empty() && shape.size() <= most_axes &&
         element_count(shape) <= kMostKeptIntegers;
}

void RowChoice::begin_step() {
  wants_weights_ = std::exchange(is_first_step_, false) || repeats_weights_;
}

void RowChoice::mark(const Ticket& ticket, std::span<Argument> tensors,
                     std::span<const Argument> inputs) {
  using enum CallKind;
  const bool is_weight = ticket.kind == kGradient ||
                         (ticket.kind == kParameter && !ticket.is_final_state && wants_weights_);
  // A module may return it, and by then it may have left the cache.
  const bool is_result = ticket.kind == kOperator && !inputs.empty() && !ticket.is_backward &&
                         (ticket.flags & (kView | kAllocates)) == 0 && !ticket.module.empty();
  const bool chooses = is_result && inputs[0].tensor && is_inexact(inputs[0].tensor->view.dtype);
  for (Argument& argument : tensors) {
    if (!argument.tensor || argument.tensor->shard) continue;
    Operand& operand = *argument.tensor;
    if (is_weight) operand.cut = weight_cut(operand.view);
    if (ticket.kind == kModule || (is_result && !operand.submit))
      operand.cut = activation_cut(operand.view);
    operand.stores_rows = operand.cut.width > 0 && !is_result;
    operand.stores_elements =
        (ticket.kind == kModule || (chooses && operand.view.dtype != DType::kBool)) &&
        may_describe_tokens(operand.view);
  }
}

}  // namespace numprobe
