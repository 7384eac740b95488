// What torch.save wrote, as plain data. It executes nothing.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include "base/zip_archive.h"
#include "import/pickle.h"
#include "tensor/layout.h"

namespace numprobe {

// Failures throw Error, whose message does not name the file.
class TorchFile {
 public:
  // `bytes` must outlive it and its tensors.
  TorchFile(std::span<const std::byte> bytes, size_t most_pickle_bytes);

  [[nodiscard]] const Pickled& top() const { return *top_; }
  [[nodiscard]] static bool is_tensor(const Pickled& object);
  // For a dense tensor or parameter. Its elements may lie at any address.
  TensorView view_of(const Pickled& object);
  // Whether the last such tensor lies in this object, and not in the file's bytes.
  [[nodiscard]] bool has_unpacked() const {
    return !unpacked_.empty() && !unpacked_.back().empty();
  }

 private:
  void read_archive(size_t most_pickle_bytes);
  void read_stream(std::span<const std::byte> rest, size_t most_pickle_bytes);

  std::optional<ZipArchive> archive_;
  std::string folder_;
  std::deque<Pickled> objects_;
  const Pickled* top_ = nullptr;
  std::map<std::string, std::span<const std::byte>> storages_;
  std::deque<std::vector<std::byte>> unpacked_;
};

}  // namespace numprobe
