#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/error.h"

namespace numprobe {

File::File(const std::filesystem::path& path, int flags)
    : descriptor_(::open(path.c_str(), flags | O_CLOEXEC, 0666)), path_(path) {
  if (descriptor_ < 0) fail(errno);
}

File File::open_to_read(const std::filesystem::path& path) { return {path, O_RDONLY | O_NONBLOCK}; }

File File::create(const std::filesystem::path& path) { return {path, O_RDWR | O_CREAT | O_EXCL}; }

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void File::fail(int code) const {
  throw std::system_error(code, std::generic_category(), path_.string());
}

void File::lock() const { ::flock(descriptor_, LOCK_EX); }

bool File::is_locked(const std::filesystem::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return false;
  const bool is_held = ::flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  ::close(descriptor);
  return is_held;
}

size_t File::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) fail(errno);
  return static_cast<size_t>(status.st_size);
}

void File::allocate(size_t offset, size_t bytes) const {
  int code = EINTR;
  while (code == EINTR) {
    code = ::posix_fallocate(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(bytes));
  }
  if (code != 0) fail(code);
}

void File::write_at(size_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t written =
        ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail(errno);
    offset += static_cast<size_t>(written);
    bytes = bytes.subspan(static_cast<size_t>(written));
  }
}

void File::truncate(size_t bytes) const {
  if (::ftruncate(descriptor_, static_cast<off_t>(bytes)) != 0) fail(errno);
}

Mapping::Mapping(const File& file, size_t offset, size_t bytes, int protection) {
  if (bytes == 0) return;
  void* start =
      ::mmap(nullptr, bytes, protection, MAP_SHARED, file.descriptor_, static_cast<off_t>(offset));
  if (start == MAP_FAILED) file.fail(errno);
  bytes_ = {static_cast<std::byte*>(start), bytes};
}

Mapping Mapping::to_read(const std::filesystem::path& path) {
  const File file = File::open_to_read(path);
  return {file, 0, file.size(), PROT_READ};
}

Mapping Mapping::to_write(const File& file, size_t offset, size_t bytes) {
  Mapping mapping(file, offset, bytes, PROT_READ | PROT_WRITE);
  constexpr int kPopulateWrite = 23;  // From Linux 5.14 on. It spares a fault for each page.
  ::madvise(mapping.bytes_.data(), bytes, kPopulateWrite);
  return mapping;
}

Mapping Mapping::of(std::string_view bytes) {
  void* start =
      ::mmap(nullptr, bytes.size(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::system_error(errno, std::generic_category());
  Mapping mapping;
  mapping.bytes_ = {static_cast<std::byte*>(start),
                    bytes.copy(static_cast<char*>(start), bytes.size())};
  return mapping;
}

void Mapping::release(size_t begin, size_t end) const {
  constexpr size_t kPages = size_t{64} << 10;  // The kernel maps so much around each fault.
  begin = begin / kPages * kPages;
  end = std::min((end / kPages + 1) * kPages, bytes_.size());
  if (begin < end) ::madvise(bytes_.data() + begin, end - begin, MADV_DONTNEED);
}

Mapping::~Mapping() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

Mapping map_input(const std::filesystem::path& path) {
  try {
    return Mapping::to_read(path);
  } catch (const std::system_error& error) {
    throw Error(std::string("cannot read ") + error.what());
  }
}

void write_output(const std::filesystem::path& path, std::string_view text) {
  std::ofstream file(path);
  if (!(file << text).flush()) {
    throw Error("cannot write " + path.string() + ": " + std::generic_category().message(errno));
  }
}

std::string_view text_of(const Mapping& file) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const std::string_view text(reinterpret_cast<const char*>(file.bytes().data()),
                              file.bytes().size());
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

}  // namespace numprobe
