// Which row of a tensor belongs to which token of its pass.
#pragma once

#include <optional>
#include <vector>

#include "tokens/passes.h"

namespace numprobe {

// The token with the indices (i, j) in the ids has row i * strides[0] + j * strides[1], counted
// from `first`. Tokens outside [first, end) have none.
struct RowLayout {
  std::array<int64_t, 2> strides{};
  std::array<int64_t, 2> first{};
  std::array<int64_t, 2> end{};
};

// All that the shapes allow, the most usual first: the order of the ids or the other one, one row
// for each position or for each sequence, or the part of each sequence that one of several ranks
// holds.
std::vector<RowLayout> possible_layouts(const ModelInputs& inputs, const Tensor& tensor,
                                        int64_t width, int ranks);

// -1 if the token has none.
int64_t row_of(const RowLayout& layout, const Tensor& tensor, int64_t i, int64_t j);

// Finds rows that were copied from a tensor, as for an expert or for the last logits.
class RowFinder {
 public:
  explicit RowFinder(const RowsView& whole) : whole_(whole) {}

  // Nothing unless all are found. Of a row that is repeated, the first counts.
  std::optional<RowSubset> find(const RowsView& some);

 private:
  RowsView whole_;
  std::vector<std::pair<float, int32_t>> by_norm_;
};

}  // namespace numprobe
