// Owners of file descriptors and mappings. Failures throw std::system_error.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace numprobe {

class File {
 public:
  static File open_to_read(const std::filesystem::path& path);
  // Fails with EEXIST rather than replace a file.
  static File create(const std::filesystem::path& path);

  File(File&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}
  File& operator=(File&&) = delete;
  ~File();

  [[nodiscard]] size_t size() const;
  // A writer holds the lock until it closes the file or dies. Some file systems have no locks.
  void lock() const;
  [[nodiscard]] static bool is_locked(const std::filesystem::path& path);
  // Claims disk space, so that a later store through a mapping cannot fail.
  void allocate(size_t offset, size_t bytes) const;
  void write_at(size_t offset, std::span<const std::byte> bytes) const;
  void truncate(size_t bytes) const;

 private:
  friend class Mapping;

  File(const std::filesystem::path& path, int flags);
  [[noreturn]] void fail(int code) const;

  int descriptor_;
  std::filesystem::path path_;
};

class Mapping {
 public:
  Mapping() = default;
  static Mapping to_read(const std::filesystem::path& path);
  static Mapping of(std::string_view bytes);
  // `offset` must be a multiple of the page size.
  static Mapping to_write(const File& file, size_t offset, size_t bytes);

  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
  // Takes these bytes out of the process's memory. They come back when they are read.
  void release(size_t begin, size_t end) const;

 private:
  Mapping(const File& file, size_t offset, size_t bytes, int protection);

  std::span<std::byte> bytes_;
};

// For the user's files: these throw Error, which names the file.
Mapping map_input(const std::filesystem::path& path);
void write_output(const std::filesystem::path& path, std::string_view text);

// Without a byte order mark.
std::string_view text_of(const Mapping& file);

// Returns what `read` does. An Error from it gets `path` in front of its message.
template <typename Read>
auto naming_file(const std::filesystem::path& path, const Read& read) {
  try {
    return read();
  } catch (const Error& cause) {
    throw Error(path.string() + ": " + cause.what());
  }
}

// The same for a function of the file's text.
template <typename Read>
void read_input(const std::filesystem::path& path, const Read& read) {
  const Mapping file = map_input(path);
  naming_file(path, [&] { read(text_of(file)); });
}

}  // namespace numprobe
