#pragma once

#include "trace/step.h"

namespace numprobe {

// Restates the arguments of MindSpore's operators as PyTorch's would take them, so that they can be
// paired and a difference in one can be named.
void restate_mindspore_arguments(Step& step);

}  // namespace numprobe
