#pragma once

#include <algorithm>
#include <cctype>
#include <string>

#include "tensor/dtype.h"

namespace numprobe {

// As the framework prints it: "torch.float32" or "Float32".
inline std::string dtype_text(DType dtype, bool is_mindspore) {
  std::string name(info(dtype).name);
  if (!is_mindspore) return "torch." + name;
  const size_t capitals = name.starts_with("bfloat") || name.starts_with("uint") ? 2 : 1;
  std::transform(name.begin(), name.begin() + static_cast<ptrdiff_t>(capitals), name.begin(),
                 [](unsigned char c) { return std::toupper(c); });
  return name;
}

}  // namespace numprobe
