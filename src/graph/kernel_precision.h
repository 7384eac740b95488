#pragma once

#include "trace/trace.h"

namespace numprobe {

// The roundoff to which float32 inputs are cut inside matrix and convolution kernels, as with TF32.
struct KernelPrecision {
  double matmul = 0;
  double convolution = 0;
};

inline KernelPrecision kernel_precision_of(const Trace& trace) {
  const auto stated = [&](std::string_view fact) {
    if (trace.fact(fact) == "tf32") return info(DType::kFloat16).roundoff;
    return trace.fact(fact) == "bf16" ? info(DType::kBFloat16).roundoff : 0;
  };
  return {stated("matmul precision"), stated("convolution precision")};
}

}  // namespace numprobe
