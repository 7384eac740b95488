#pragma once

#include <cstdint>
#include <string_view>

namespace numprobe {

// How an operator treats the errors of its inputs. An operator that is not listed is kGeneric.
enum class OperatorKind : uint8_t {
  kGeneric,
  kCopy,     // Moves elements without repeating them.
  kSum,      // Adds or chooses elementwise, with broadcasting.
  kSelect,   // Takes some elements.
  kScatter,  // Adds elements into few places, often in their own precision.
  kProduct,
  kQuotient,
  kPower,
  kLogarithm,
  kExponential,
  kSmooth,  // Elementwise with a slope of about 1 at most.
  kPeriodic,
  kTotal,  // Sums over axes.
  kAverage,
  kContraction,
  kConvolutionBackward,
  kSoftmax,
  kLogSoftmax,
  kSoftmaxBackward,
  kLogSoftmaxBackward,
  kNormalization,
  kNormalizationBackward,
  kSmoothBackward,
  kKinkedBackward,  // Of an activation whose slope jumps.
  kAttention,
  kAttentionBackward,
  kDiscrete,  // Rounds to steps.
  kIllConditioned,
  kDerivative,  // All the backward of one operator. It takes that operator's arguments and output.
};

// The name without its namespace and its marks for in-place and list variants: "mul" for
// "aten.mul_" and "aten._foreach_mul".
std::string_view base_name(std::string_view name);

OperatorKind kind_of(std::string_view name);
OperatorKind kind_of_base(std::string_view base);

// For an operator of kind kDerivative, the base name of the one whose backward it is.
std::string_view differentiated(std::string_view name);

// Whether the operator applies to each position of its lists separately.
bool is_listwise(std::string_view name);

bool is_commutative(std::string_view name);

// Whether it only changes an element's dtype, device or place in memory.
bool is_transfer(std::string_view name);

}  // namespace numprobe
