// The analyses speak PyTorch's names. These functions translate MindSpore's, and leave others
// alone.
#pragma once

#include <string_view>

namespace numprobe {

inline constexpr std::string_view kMindSporePrefix = "ms.";
// Before the name of an operator, for the call that is all of its backward.
inline constexpr std::string_view kDerivativePrefix = "ms.Grad_";
// Before the name of a compiled function, which unlike PyTorch's graphs can be paired by it.
inline constexpr std::string_view kJitPrefix = "jit.";

inline bool is_mindspore(std::string_view operator_name) {
  return operator_name.starts_with(kMindSporePrefix);
}

// Whether it is a name from a dump of msprobe's, such as "Functional.linear".
inline bool is_api(std::string_view operator_name) {
  return !operator_name.empty() && operator_name[0] >= 'A' && operator_name[0] <= 'Z' &&
         operator_name.find('.') != std::string_view::npos;
}

// Such as "div" for "__truediv__".
std::string_view common_api(std::string_view name);

// Such as "native_layer_norm" for "LayerNorm".
std::string_view common_operator(std::string_view mindspore_name);

// For arguments, parameters and buffers, such as "weight" for "gamma".
std::string_view common_argument(std::string_view name);

// Such as "Linear" for "Dense".
std::string_view common_class(std::string_view name);

}  // namespace numprobe
