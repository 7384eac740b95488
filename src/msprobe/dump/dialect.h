// The functions that msprobe wraps, such as "Functional.linear" and "Tensor.__add__".
#pragma once

#include "graph/dialect.h"

namespace numprobe::msprobe {

std::optional<Operator> translate_api(std::string_view name);

}  // namespace numprobe::msprobe
