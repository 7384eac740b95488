// MindSpore's operators, their backward and its compiled functions.
#pragma once

#include "graph/graph.h"

namespace numprobe {

inline constexpr std::string_view kMindSporePrefix = "ms.";
inline constexpr std::string_view kJitPrefix = "jit.";

Dialect mindspore_dialect();

void restate_mindspore_arguments(Graph& step);
std::string remark_on_mindspore_argument(const Call& call, const Slot& argument);

}  // namespace numprobe
