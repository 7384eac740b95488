#include "trace/tensor_store.h"

#include <algorithm>

#include "kernels/row_major_reader.h"
#include "trace/format.h"

namespace numprobe {

size_t TensorStore::store(const TensorView& tensor, const Summary& summary) {
  const ContentKey key{summary.digest, tensor.dtype, summary.count, summary.zeros,
                       summary.min,    summary.max,  summary.norm};
  if (const auto known = recent_.find(key); known != recent_.end()) return known->second;
  const auto older = older_.find(key);
  const size_t offset = older != older_.end() ? older->second : append(tensor);
  recent_.emplace(key, offset);
  return offset;
}

void TensorStore::age() {
  older_ = std::move(recent_);
  recent_.clear();
}

size_t TensorStore::append(const TensorView& tensor) {
  constexpr int64_t kElementsPerWrite = 1 << 20;
  if (!file_) file_.emplace(File::create(path_));
  const size_t start = aligned(size_, kTensorAlignment);
  const int64_t count = element_count(tensor.layout.shape);
  RowMajorReader reader(tensor);
  size_ = start;
  for (int64_t first = 0; first < count; first += kElementsPerWrite) {
    const int64_t elements = std::min(kElementsPerWrite, count - first);
    const size_t bytes = static_cast<size_t>(elements) * info(tensor.dtype).bytes;
    file_->write_at(size_, {reader.read(first, elements), bytes});
    size_ += bytes;
  }
  return start;
}

}  // namespace numprobe
