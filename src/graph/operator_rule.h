// What the analyses know of an operator. operator_table.cpp has the rows.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace numprobe {

// How an operator treats the errors of its inputs. judge/propagation.cpp has a formula for each.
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
  kProportional,  // A few fused elementwise products, which keep relative errors about as they are.
  kTotal,         // Sums over axes.
  kAverage,
  kContraction,
  kContractionBackward,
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

enum Trait : uint32_t {
  // What it computes.
  kCommutative = 1U << 0,
  kTransfer = 1U << 1,          // Only changes an element's dtype, device or place in memory.
  kKink = 1U << 2,              // Its slope jumps, at a bound or where another element wins.
  kAddsFirstInput = 1U << 3,    // To the product or quotient of the others.
  kConvolution = 1U << 4,       // Runs in the device's precision for convolutions.
  kRunningTotal = 1U << 5,      // Each element sums all before it.
  kSumsOverlaps = 1U << 6,      // A copy that adds where its windows overlap.
  kLoss = 1U << 7,              // Picks and then sums. A negative label means "ignore".
  kRepeatsIndices = 1U << 8,    // Has a fixed result when an index occurs twice.
  kDependentInputs = 1U << 9,   // Its inputs must fit each other, so they cannot be synthesised.
  kDraws = 1U << 10,            // Draws random numbers, whether or not its call says so.
  kDrawsForDropout = 1U << 11,  // Draws only for an optional dropout.
  kReadsToHost = 1U << 12,
  kPointToPoint = 1U << 13,
  kScalesLoss = 1U << 14,  // Multiplies by its first input, the gradient scaler's factor.
  kUnscalesGradients = 1U << 15,
  kStopsGradient = 1U << 16,
  kTakesShapeOfSelf = 1U << 24,  // And none of its numbers.
  // Of the elements to keep. If it applies it too, that is its second result.
  kDrawsMask = 1U << 25,
  kRecurrent = 1U << 26,  // Runs in the device's precision for recurrent layers.

  // How its source records it. Dialects set these.
  kListwise = 1U << 17,      // Applies to each position of its lists separately.
  kComposite = 1U << 18,     // A function above the kernels: it may cast, and run several.
  kCompiled = 1U << 19,      // Compiled code, of which no operator is seen.
  kNamed = 1U << 20,         // A region whose name is the same in every run.
  kOpaqueExtras = 1U << 21,  // What it returns after its first result differs by device.
  kUnordered = 1U << 22,     // Splits its sums by timing, so their last bits vary.
  kMayUpdate = 1U << 23,     // May make a gradient or an update that no other call shows.
};

struct OperatorRule {
  OperatorKind kind = OperatorKind::kGeneric;
  uint32_t traits = 0;
  uint32_t scratch = 0;   // Bit i is set if output i is no result: a seed, padding, a workspace.
  double exponent = 0.5;  // Of a power that has no such argument.

  [[nodiscard]] bool has(Trait trait) const { return (traits & trait) != 0; }
  [[nodiscard]] bool is_compiled_function() const { return has(kCompiled) && has(kNamed); }
  [[nodiscard]] bool is_scratch(size_t output) const {
    return output < 32 && (scratch >> output & 1U) != 0;
  }
};

// The row of an operator, by its common name: ATen's, without namespace and variant. Nothing if the
// table has none.
std::optional<OperatorRule> find_rule(std::string_view name);

// Whether a correct kernel of it may give other last bits each time.
bool sums_in_any_order(std::string_view name);

// A recorded name as a dialect has translated it.
struct Operator : OperatorRule {
  std::string name;  // Common to all dialects: "mul" for "aten.mul_" and for "ms.Muls".
  // Operators of one convention list their arguments and their results alike.
  std::string convention;
  OperatorRule forward;  // For kDerivative: the rule of the operator that it differentiates.

  Operator() = default;
  Operator(std::string_view common_name, std::string_view own_convention, uint32_t more_traits = 0)
      : OperatorRule(find_rule(common_name).value_or(OperatorRule{})),
        name(common_name),
        convention(own_convention) {
    traits |= more_traits | (sums_in_any_order(name) ? uint32_t{kUnordered} : 0);
  }
};

}  // namespace numprobe
