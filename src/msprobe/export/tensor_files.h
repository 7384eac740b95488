// One tensor in a file of its own, as the frameworks save it. These throw Error.
#pragma once

#include <filesystem>

#include "tensor/layout.h"

namespace numprobe {

// What `torch.load` reads, also with `weights_only`.
void write_pt(const std::filesystem::path& path, const TensorView& view, const Dims& shape);

// bfloat16 and float8 become float32.
void write_npy(const std::filesystem::path& path, const TensorView& view, const Dims& shape);

}  // namespace numprobe
