#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

struct zip;

namespace numprobe {

// A zip file in memory. Failures throw Error, whose message does not name the file.
class ZipArchive {
 public:
  // Limits what a compressed member may unpack to.
  static constexpr size_t kMaxUnpackedBytes = size_t{4} << 30;

  explicit ZipArchive(std::span<const std::byte> bytes);
  ZipArchive(const ZipArchive&) = delete;
  ZipArchive& operator=(const ZipArchive&) = delete;
  ~ZipArchive();

  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] bool has(const std::string& name) const;
  // The member where it lies in the file, or unpacked into `buffer` if it is compressed.
  std::span<const std::byte> read(const std::string& name, std::vector<std::byte>& buffer,
                                  size_t most_unpacked_bytes = kMaxUnpackedBytes);

 private:
  struct Source;

  std::unique_ptr<Source> source_;
  zip* archive_ = nullptr;
};

}  // namespace numprobe
