#pragma once

#include "graph/dialect.h"

namespace numprobe {

// The nodes of ONNX and of ONNX Runtime's own domain, recorded as "onnx.MatMul" and the like.
Dialect onnx_dialect();

}  // namespace numprobe
