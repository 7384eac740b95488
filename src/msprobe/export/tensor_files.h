// One tensor in a file of its own, as the frameworks save it. These throw Error.
#pragma once

#include <filesystem>

#include "trace/step.h"

namespace numprobe {

// Whether the value's elements, or those that it rearranges, were kept.
bool has_content(const Step& step, ValueId value);

// What `torch.load` reads, also with `weights_only`.
void write_pt(const std::filesystem::path& path, const Step& step, ValueId value);

// bfloat16 and float8 become float32.
void write_npy(const std::filesystem::path& path, const Step& step, ValueId value);
void write_array(const std::filesystem::path& path, const TensorView& view, const Dims& shape);

}  // namespace numprobe
