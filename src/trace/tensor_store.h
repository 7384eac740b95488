#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <tuple>

#include "base/file.h"
#include "tensor/layout.h"
#include "tensor/summary.h"

namespace numprobe {

// Writes whole tensors to a file, once per content. The file is made when first needed.
class TensorStore {
 public:
  explicit TensorStore(std::filesystem::path path) : path_(std::move(path)) {}

  // Returns the offset of the tensor's row-major elements.
  size_t store(const TensorView& tensor, const Summary& summary);

  [[nodiscard]] size_t size() const { return size_; }

  // Forgets the contents that were not stored since the last call, to keep memory flat.
  void age();

 private:
  // The digest is linear; the extremes and counts guard it against a crafted coincidence.
  using ContentKey = std::tuple<uint64_t, DType, int64_t, int64_t, double, double, double>;

  size_t append(const TensorView& tensor);

  std::filesystem::path path_;
  std::optional<File> file_;
  size_t size_ = 0;
  std::map<ContentKey, size_t> recent_;
  std::map<ContentKey, size_t> older_;
};

}  // namespace numprobe
