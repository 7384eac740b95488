// The framing of a trace: a header, then checksummed records.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>

#include "base/file.h"

namespace numprobe {

inline constexpr size_t kWindowBytes = size_t{256} << 10;  // A multiple of every page size.

// Appends through a shared mapping, so a record outlives the process as soon as append() returns,
// without a system call.
class RecordLog {
 public:
  RecordLog(const std::filesystem::path& path, uint32_t version);

  [[nodiscard]] size_t size() const { return size_; }
  // With the room that is held ready.
  [[nodiscard]] size_t allocated() const { return window_start_ + window_.bytes().size(); }

  // Throws std::system_error if the disk is full, or the file has been cut short.
  void append(std::span<const std::byte> record);

  // Lets append() use the room that was held back for saying why the recording ended.
  void release_reserve() { reserve_ = 0; }

  // Gives back the space past the last record.
  void trim() const;

 private:
  std::byte* room_for(size_t bytes);
  [[noreturn]] void fail_as_cut();

  File file_;
  Mapping window_;
  size_t window_start_ = 0;
  size_t size_ = 0;
  size_t reserve_;
  bool is_cut_ = false;
};

// Walks the records of a mapped trace.
class RecordCursor {
 public:
  RecordCursor(std::span<const std::byte> file, size_t offset) : file_(file), offset_(offset) {}

  // The next record, or nothing at the end of the whole ones.
  std::optional<std::span<const std::byte>> next();
  // The same without a look at its checksum.
  std::optional<std::span<const std::byte>> next_unchecked();

  [[nodiscard]] size_t offset() const { return offset_; }
  // Whether next() stopped at a record that is cut off or fails its checksum.
  [[nodiscard]] bool damaged() const { return damaged_; }

 private:
  std::span<const std::byte> file_;
  size_t offset_;
  bool damaged_ = false;
};

}  // namespace numprobe
