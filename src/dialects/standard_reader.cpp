#include "dialects/standard_reader.h"

#include "dialects/aten.h"
#include "dialects/kernel_dump/kernel_dump.h"
#include "dialects/mindspore.h"
#include "dialects/onnx.h"

namespace numprobe {

Reader standard_reader() {
  const auto open = [](const std::filesystem::path& path, const Extent& extent) {
    std::optional<Run> kernels = traces_in(path).empty() ? open_kernel_dump(path) : std::nullopt;
    return kernels ? std::move(*kernels) : Run(path, extent);
  };
  return {open, {mindspore_dialect(), onnx_dialect(), aten_dialect()}};
}

}  // namespace numprobe
