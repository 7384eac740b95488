// The memory of a case's tensors.
#pragma once

#include <cstddef>
#include <span>

#include "base/workers.h"
#include "check/case.h"

namespace numprobe {

// What a tensor with these strides spans, gaps included.
size_t bytes_of(const CaseTensor& tensor);

// Lays the argument's elements out by its strides: those that were kept, or else made ones.
void fill_operand(const ReplayCase& replayed, const CaseArgument& argument, uint64_t seed,
                  std::span<std::byte> memory, Workers& workers);

// float64 or complex128; an integer type stays.
DType widest(DType dtype);

// Copies a tensor into `memory` in row-major order and its widest type. Each ordinary element is
// moved by up to the share `noise` of itself.
void widen(const TensorView& tensor, double noise, uint64_t seed, std::span<std::byte> memory,
           Workers& workers);

// A scalar argument, moved by up to the rounding of `dtype` if that type cannot hold it.
Scalar nudged(const CaseArgument& argument, DType dtype, uint64_t seed);

}  // namespace numprobe
