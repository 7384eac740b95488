#pragma once

#include "graph/operator_rule.h"
#include "trace/trace.h"

namespace numprobe {

// The roundoff to which a device cuts float32 inputs inside its kernels, as with TF32 and HF32.
struct KernelPrecision {
  double matmul = 0;
  double convolution = 0;
  double recurrent = 0;
  // A product of 16-bit matrices may be split, and its parts added in 16 bits.
  bool has_narrow_sums = false;
  bool has_unordered_scans = false;  // As CUDA's running totals are.

  static KernelPrecision of(const Trace& trace);
  [[nodiscard]] KernelPrecision or_coarser(const KernelPrecision& other) const;
  // 0 for an operator that multiplies no matrices.
  [[nodiscard]] double roundoff_in(const Operator& op) const;
};

}  // namespace numprobe
