#include "checkpoint/tensor_pair.h"

#include <cmath>

#include "kernels/difference.h"
#include "kernels/summarize.h"

namespace numprobe {
namespace {

TensorView box_of(const TensorPart& part, const Dims& offset, const Dims& shape) {
  int64_t skipped = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    skipped += (offset[axis] - part.offset[axis]) * part.view.layout.strides[axis];
  return {static_cast<const std::byte*>(part.view.data) +
              static_cast<size_t>(skipped) * info(part.view.dtype).bytes,
          part.view.dtype,
          {shape, part.view.layout.strides}};
}

}  // namespace

Summary summary_of(const NamedTensor& tensor, Workers& workers) {
  Summary whole;
  for (const TensorPart& part : tensor.parts) {
    const Shard shard{tensor.shape, part.offset};
    whole = merge(whole, summarize(part.view, workers, tensor.parts.size() > 1 ? &shard : nullptr));
  }
  return whole;
}

NamedTensor transposed(NamedTensor tensor) {
  std::ranges::reverse(tensor.shape);
  for (TensorPart& part : tensor.parts) {
    for (Dims* dims : {&part.offset, &part.view.layout.shape, &part.view.layout.strides})
      std::ranges::reverse(*dims);
  }
  return tensor;
}

double distance_between(const NamedTensor& golden, const NamedTensor& target, Workers& workers) {
  if (golden.shape != target.shape)
    return difference(golden.parts[0].view, target.parts[0].view, workers).distance;
  double distance = 0;
  for (const TensorPart& ours : golden.parts) {
    for (const TensorPart& theirs : target.parts) {
      Dims offset;
      Dims shape;
      for (size_t axis = 0; axis < golden.shape.size(); ++axis) {
        const int64_t end = std::min(ours.offset[axis] + ours.view.layout.shape[axis],
                                     theirs.offset[axis] + theirs.view.layout.shape[axis]);
        offset.push_back(std::max(ours.offset[axis], theirs.offset[axis]));
        shape.push_back(std::max<int64_t>(end - offset.back(), 0));
      }
      if (element_count(shape) == 0) continue;
      distance = std::hypot(
          distance,
          difference(box_of(ours, offset, shape), box_of(theirs, offset, shape), workers).distance);
    }
  }
  return distance;
}

}  // namespace numprobe
