#include "msprobe/export/crop.h"

#include <algorithm>

#include "kernels/row_major_reader.h"

namespace numprobe {

std::optional<CroppedTensor> cropped(const TensorView& content, const Dims& shape,
                                     std::span<const Crop> crops) {
  Layout layout = Layout::row_major(shape);
  Dims begins(shape.size());
  for (const Crop& crop : crops) {
    if (crop.axis >= shape.size() || crop.size.value_or(shape[crop.axis]) != shape[crop.axis])
      continue;
    const auto within = [size = shape[crop.axis]](int64_t index) {
      return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
    };
    begins[crop.axis] = within(crop.begin);
    layout.shape[crop.axis] = std::max<int64_t>(within(crop.end) - begins[crop.axis], 0);
  }
  if (layout.shape == shape || content.data == nullptr) return std::nullopt;
  const size_t size = info(content.dtype).bytes;
  RowMajorReader reader(content);
  const std::byte* whole = reader.read(0, element_count(shape));
  CroppedTensor part{{whole, whole + static_cast<size_t>(element_count(shape)) * size}, {}};
  int64_t first = 0;
  for (size_t axis = 0; axis < shape.size() && element_count(layout.shape) > 0; ++axis)
    first += begins[axis] * layout.strides[axis];
  part.view = {part.elements.data() + static_cast<size_t>(first) * size, content.dtype, layout};
  return part;
}

}  // namespace numprobe
