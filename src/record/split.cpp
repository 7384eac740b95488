#include "record/split.h"

namespace numprobe {

void Split::apply(Operand& tensor, int rank, int world_size) const {
  Layout layout = tensor.view.layout;
  const auto dims = static_cast<int64_t>(layout.shape.size());
  if (tensor.shard || dim >= dims || dim < -dims) return;
  auto axis = static_cast<size_t>((dim + dims) % dims);
  if (stride > 1) {
    // With an axis for the tensors that stand side by side, the part is one box again.
    if (layout.shape[axis] % stride != 0) return;
    layout = {};
    for (size_t own = 0; own < tensor.view.layout.shape.size(); ++own) {
      const int64_t size = tensor.view.layout.shape[own] / (own == axis ? stride : 1);
      if (own == axis) {
        layout.shape.push_back(stride);
        layout.strides.push_back(size * tensor.view.layout.strides[own]);
      }
      layout.shape.push_back(size);
      layout.strides.push_back(tensor.view.layout.strides[own]);
    }
    ++axis;
  }
  const int64_t count = parts > 0 ? parts : world_size;
  Shard shard{layout.shape, Dims(layout.shape.size(), 0)};
  shard.whole_shape[axis] *= count;
  shard.offset[axis] = layout.shape[axis] * index.value_or(rank % count);
  if (!fits(shard, layout.shape)) return;
  if (tensor.fetch && stride > 1) {
    tensor.fetch = [fetch = tensor.fetch, split = *this, rank, world_size] {
      Operand copy;
      copy.view = fetch();
      split.apply(copy, rank, world_size);
      return copy.view;
    };
  }
  tensor.view.layout = std::move(layout);
  tensor.shard = std::move(shard);
}

}  // namespace numprobe
