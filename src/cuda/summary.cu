// The summary of a tensor in one pass, on the caller's stream. Nothing here waits or allocates.
#include <cuda_runtime.h>

#include "cuda/thread_work.h"

namespace numprobe {
namespace {

constexpr int kThreads = 256;
constexpr unsigned kAllLanes = 0xffffffff;
// With four, the loop runs out of registers.
constexpr int kBlocksPerMultiprocessor = 3;
constexpr int64_t kMostBlocks = 132 * kBlocksPerMultiprocessor;  // An H100 has 132.
static_assert(kMostBlocks * kGroupLanes * sizeof(ThreadTotals) <= kCudaScratchBytes);

// Adds up the threads that own the same buckets. Only one block is left when `row` is set.
__device__ __noinline__ void finish_block(ThreadTotals own, ThreadTotals* scratch,
                                          RowCounts* counts, RowFigures* row) {
  __shared__ ThreadTotals of_warps[kThreads / kWarpLanes][kGroupLanes];
  constexpr int kWords = sizeof(ThreadTotals) / sizeof(uint64_t);
  for (int distance = kGroupLanes; distance < kWarpLanes; distance *= 2) {
    unsigned long long words[kWords];
    memcpy(words, &own, sizeof own);
    for (auto& word : words) word = __shfl_xor_sync(kAllLanes, word, distance);
    ThreadTotals other;
    memcpy(&other, words, sizeof other);
    add_totals(own, other);
  }
  if (threadIdx.x % kWarpLanes < kGroupLanes)
    of_warps[threadIdx.x / kWarpLanes][threadIdx.x % kWarpLanes] = own;
  __syncthreads();
  if (threadIdx.x < kGroupLanes) {
    for (int warp = 1; warp < kThreads / kWarpLanes; ++warp)
      add_totals(own, of_warps[warp][threadIdx.x]);
    (row != nullptr ? of_warps[0] : scratch + blockIdx.x * kGroupLanes)[threadIdx.x] = own;
  }
  __syncthreads();
  if (row != nullptr && threadIdx.x == 0) write_row(of_warps[0], *counts, *row);
}

template <typename Element>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    read_tensor(const __grid_constant__ SummaryJob job, ThreadTotals* scratch, RowCounts* counts,
                RowFigures* row) {
  __shared__ alignas(16) uint32_t word_keys[2 * kBlockLanes];
  if (threadIdx.x < 2 * kBlockLanes) word_keys[threadIdx.x] = word_key(threadIdx.x);
  __syncthreads();
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const auto of_lane = [](const PackedBlock& own, int lane, int64_t /*unit*/) {
    return PackedBlock{__shfl_sync(kAllLanes, own.signs, lane),
                       __shfl_sync(kAllLanes, own.factor, lane),
                       __shfl_sync(kAllLanes, own.offset, lane)};
  };
  finish_block(run_thread<Element>(job, thread, int64_t{gridDim.x} * kThreads, word_keys, of_lane),
               scratch, counts, row);
}

__global__ void add_blocks(ThreadTotals* scratch, int totals, RowCounts* counts, RowFigures* row) {
  ThreadTotals own = no_totals();
  for (int i = threadIdx.x; i < totals; i += kThreads) add_totals(own, scratch[i]);
  finish_block(own, nullptr, counts, row);
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const char* numprobe_summarize(
    const SummaryJob* job, int device, void* stream, void* scratch, RowCounts* counts,
    RowFigures* figures) {
  int earlier = device;
  cudaGetDevice(&earlier);
  if (earlier != device) cudaSetDevice(device);
  const auto blocks =
      static_cast<int>(std::clamp<int64_t>(job->blocks() / kThreads, 1, kMostBlocks));
  auto* const totals = static_cast<ThreadTotals*>(scratch);
  const auto queue = static_cast<cudaStream_t>(stream);
  visit_element(job->dtype, [&](auto element) {
    read_tensor<decltype(element)>
        <<<blocks, kThreads, 0, queue>>>(*job, totals, counts, blocks == 1 ? figures : nullptr);
  });
  if (blocks > 1)
    add_blocks<<<1, kThreads, 0, queue>>>(totals, blocks * kGroupLanes, counts, figures);
  const cudaError_t status = cudaGetLastError();
  if (earlier != device) cudaSetDevice(earlier);
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

}  // namespace numprobe
