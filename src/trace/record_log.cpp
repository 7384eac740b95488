#include "trace/record_log.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <system_error>

#include "base/error.h"
#include "base/guarded_store.h"
#include "trace/format.h"

namespace numprobe {
namespace {

constexpr size_t kReserveBytes = size_t{32} << 10;

uint32_t word_at(std::span<const std::byte> bytes, size_t offset) {
  uint32_t word = 0;
  std::memcpy(&word, bytes.data() + offset, sizeof word);
  return word;
}

}  // namespace

RecordLog::RecordLog(const std::filesystem::path& path, uint32_t version)
    : file_(File::create(path)), reserve_(kReserveBytes) {
  file_.lock();
  std::byte* header = room_for(kFileHeaderBytes);
  std::ranges::copy(std::as_bytes(std::span(kMagic)), header);
  std::memcpy(header + kMagic.size(), &version, sizeof version);
  size_ = kFileHeaderBytes;
}

std::byte* RecordLog::room_for(size_t bytes) {
  const size_t needed = size_ + bytes + reserve_;
  if (needed > allocated()) {
    const size_t start = size_ / kWindowBytes * kWindowBytes;
    const size_t end = aligned(needed, kWindowBytes);
    if (file_.size() < allocated()) fail_as_cut();
    file_.allocate(allocated(), end - allocated());
    GuardedStore::prepare();
    window_ = Mapping::to_write(file_, start, end - start);
    window_start_ = start;
  }
  return window_.bytes().data() + (size_ - window_start_);
}

void RecordLog::append(std::span<const std::byte> record) {
  if (record.size() > kMaxRecordBytes) throw Error("a record is larger than 64 MiB");
  const size_t bytes = aligned(kRecordHeaderBytes + record.size(), kRecordAlignment);
  if (is_cut_) fail_as_cut();
  std::byte* start = room_for(bytes);
  const GuardedStore store(window_.bytes());
  auto* header = reinterpret_cast<uint32_t*>(start);
  std::memcpy(start + kRecordHeaderBytes, record.data(), record.size());
  header[1] = checksum(record);
  // The length goes last: until it is there, readers see the end of the trace.
  std::atomic_ref(header[0]).store(static_cast<uint32_t>(record.size()), std::memory_order_release);
  if (store.has_failed()) fail_as_cut();
  size_ += bytes;
}

void RecordLog::trim() const {
  if (file_.size() >= size_) file_.truncate(size_);
}

void RecordLog::fail_as_cut() {
  is_cut_ = true;
  throw std::system_error(std::make_error_code(std::errc::io_error),
                          "the trace, which another program has cut short");
}

std::optional<std::span<const std::byte>> RecordCursor::next() {
  const size_t start = offset_;
  const auto record = next_unchecked();
  if (!record || checksum(*record) == word_at(file_, start + 4)) return record;
  offset_ = start;
  damaged_ = true;
  return std::nullopt;
}

std::optional<std::span<const std::byte>> RecordCursor::next_unchecked() {
  const std::span<const std::byte> rest = file_.subspan(std::min(offset_, file_.size()));
  if (rest.size() < kRecordHeaderBytes) {
    damaged_ = std::ranges::any_of(rest, [](std::byte byte) { return byte != std::byte{0}; });
    return std::nullopt;
  }
  const size_t length = word_at(rest, 0);
  if (length == 0) return std::nullopt;
  std::atomic_thread_fence(std::memory_order_acquire);
  damaged_ = length > kMaxRecordBytes || length > rest.size() - kRecordHeaderBytes;
  if (damaged_) return std::nullopt;
  offset_ += aligned(kRecordHeaderBytes + length, kRecordAlignment);
  return rest.subspan(kRecordHeaderBytes, length);
}

}  // namespace numprobe
