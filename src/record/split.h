#pragma once

#include <optional>

#include "record/operand.h"

namespace numprobe {

// How the ranks of a group split a tensor: each holds an equal part along one axis, in rank order.
struct Split {
  int64_t dim = 0;
  int64_t parts = 0;             // 0 for all ranks.
  std::optional<int64_t> index;  // Without it, groups are runs of consecutive ranks.
  // The axis holds so many tensors side by side, as gate and up do, and each of them is split.
  int64_t stride = 1;

  // Gives the tensor its shard, if it has that axis.
  void apply(Operand& tensor, int rank, int world_size) const;
};

}  // namespace numprobe
