// PyTorch's operators. Theirs are the common names, so little is translated.
#pragma once

#include "graph/dialect.h"

namespace numprobe {

// Takes any name, and so comes last among the dialects.
Dialect aten_dialect();

// For a name without its namespace, such as "_foreach_mul_".
Operator aten_operator(std::string_view name);

}  // namespace numprobe
