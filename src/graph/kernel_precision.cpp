#include "graph/kernel_precision.h"

#include <algorithm>
#include <array>

namespace numprobe {

KernelPrecision KernelPrecision::of(const Trace& trace) {
  const auto stated = [&](std::string_view fact) {
    const std::string_view type = trace.fact(fact);
    if (type == "tf32" || type == "hf32" || type == "fp16") return info(DType::kFloat16).roundoff;
    return type == "bf16" ? info(DType::kBFloat16).roundoff : 0;
  };
  // Unless it is told otherwise, cuDNN has one switch for both.
  return {stated("matmul precision"), stated("convolution precision"),
          stated(trace.fact("rnn precision").empty() ? "convolution precision" : "rnn precision"),
          trace.fact("split sums") == "narrow", !trace.fact("split sums").empty()};
}

KernelPrecision KernelPrecision::or_coarser(const KernelPrecision& other) const {
  return {std::max(matmul, other.matmul), std::max(convolution, other.convolution),
          std::max(recurrent, other.recurrent), has_narrow_sums || other.has_narrow_sums,
          has_unordered_scans || other.has_unordered_scans};
}

double KernelPrecision::roundoff_in(const Operator& op) const {
  using enum OperatorKind;
  constexpr std::array kProducts{kContraction, kContractionBackward, kAttention,
                                 kAttentionBackward};
  const OperatorRule& rule = op.kind == kDerivative ? op.forward : op;
  if (rule.has(kConvolution)) return convolution;
  if (rule.has(kRecurrent)) return std::max(recurrent, matmul);
  const bool is_unknown_derivative = op.kind == kDerivative && rule.kind == kGeneric;
  return is_unknown_derivative || std::ranges::count(kProducts, rule.kind) > 0 ? matmul : 0;
}

}  // namespace numprobe
