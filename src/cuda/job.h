// What the CUDA library is told of a tensor. It is plain data, as it crosses into a kernel.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "kernels/device_row.h"
#include "tensor/layout.h"

namespace numprobe {

inline constexpr size_t kMostJobAxes = 8;
inline constexpr size_t kCudaScratchBytes = size_t{1} << 20;

struct JobAxes {
  int count = 0;
  Axis axes[kMostJobAxes]{};

  [[nodiscard]] constexpr int64_t offset_of(int64_t index) const {
    int64_t offset = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int axis = count - 1; axis > 0; --axis) {
      offset += index % axes[axis].size * axes[axis].stride;
      index /= axes[axis].size;
    }
    return count == 0 ? 0 : offset + index * axes[0].stride;
  }
};

// A tensor is cut into stretches that are consecutive in the whole tensor: one, unless it is a
// shard.
struct SummaryJob {
  const void* data = nullptr;
  DType dtype = DType::kOpaque;
  double mask_limit = 0;
  JobAxes memory;  // From an element's index to its offset.
  JobAxes starts;  // From a stretch's number to its index in the whole, less `origin`.
  int64_t origin = 0;
  int64_t stretch = 0;
  int64_t stretches = 0;
  int64_t blocks_per_stretch = 0;
  // How many of the first blocks are whole, and each lie in one aligned piece of memory.
  int64_t packed_blocks = 0;

  [[nodiscard]] constexpr int64_t blocks() const { return stretches * blocks_per_stretch; }
};

inline bool starts_with_blocks(const SummaryJob& job) {
  return job.origin % 64 == 0 && std::all_of(job.starts.axes, job.starts.axes + job.starts.count,
                                             [](Axis axis) { return axis.stride % 64 == 0; });
}

// True of contiguous tensors, and of the usual transposes of attention heads.
inline bool has_packed_blocks(const SummaryJob& job) {
  if (job.memory.count == 0 || !starts_with_blocks(job)) return false;
  const Axis* row = job.memory.axes + job.memory.count - 1;
  const auto bytes = static_cast<int64_t>(info(job.dtype).bytes);
  return (job.stretches == 1 || job.stretch % 64 == 0) && row->stride == 1 &&
         (job.memory.count == 1 || row->size % 64 == 0) &&
         reinterpret_cast<uintptr_t>(job.data) % 16 == 0 &&
         std::all_of(job.memory.axes, row,
                     [&](Axis axis) { return axis.stride * bytes % 16 == 0; });
}

// Nothing if it has too many axes.
inline std::optional<SummaryJob> job_for(const TensorView& tensor, const Shard* shard) {
  const TensorView real = as_real(tensor);
  const Dims& shape = real.layout.shape;
  const int64_t count = element_count(shape);
  Dims whole_shape = shard != nullptr ? shard->whole_shape : shape;
  whole_shape.resize(shape.size(), 2);
  const Dims strides = row_major_strides(whole_shape);
  const Axes memory = traversal(real.layout);
  Axes whole = traversal({shape, strides});
  if (whole.empty() || whole.back().stride != 1) whole.push_back({1, 1});
  if (std::max(memory.size(), whole.size()) > kMostJobAxes) return std::nullopt;
  SummaryJob job;
  job.data = real.data;
  job.dtype = real.dtype;
  job.mask_limit = mask_limit(real.dtype);
  job.memory.count =
      static_cast<int>(std::ranges::copy(memory, job.memory.axes).out - job.memory.axes);
  job.starts.count =
      static_cast<int>(std::ranges::copy(whole, job.starts.axes).out - job.starts.axes) - 1;
  for (size_t dim = 0; shard != nullptr && dim < shard->offset.size(); ++dim)
    job.origin += shard->offset[dim] * strides[dim];
  job.stretch = whole.back().size;
  job.stretches = count == 0 ? 0 : count / job.stretch;
  const int64_t lead = job.stretches == 1 ? job.origin % 64 : starts_with_blocks(job) ? 0 : 63;
  job.blocks_per_stretch = (lead + job.stretch + 63) / 64;
  job.packed_blocks = has_packed_blocks(job) ? count / 64 : 0;
  return job;
}

// The library's one function. It returns null, or CUDA's message.
using LaunchSummary = const char*(const SummaryJob* job, int device, void* stream, void* scratch,
                                  RowCounts* counts, RowFigures* figures);

}  // namespace numprobe
