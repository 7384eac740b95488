// The side of the step hooks that writes the trace. Only types that are the same in both of
// libstdc++'s ABIs cross this header.
#pragma once

#include <cstdint>
#include <span>

namespace numprobe {

// Neither throws.
void mark_graph_begin(uint32_t device, int32_t step, std::span<const char* const> kernels,
                      bool is_kernel_by_kernel);
void mark_graph_end();

}  // namespace numprobe
