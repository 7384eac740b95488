#include "base/zip_archive.h"

#include <fmt/format.h>
#include <zip.h>

#include <algorithm>

#include "base/error.h"

namespace numprobe {

// libzip does not tell where a member lies, but its reads through this source do.
struct ZipArchive::Source {
  std::span<const std::byte> bytes;
  size_t position = 0;
  std::span<const std::byte> last_read;
  zip_error_t error{};

  zip_int64_t serve(void* data, zip_uint64_t size, zip_source_cmd_t command) {
    switch (command) {
      case ZIP_SOURCE_READ:
        last_read = bytes.subspan(position, std::min<size_t>(size, bytes.size() - position));
        std::copy_n(last_read.data(), last_read.size(), static_cast<std::byte*>(data));
        position += last_read.size();
        return std::ssize(last_read);
      case ZIP_SOURCE_SEEK: {
        const zip_int64_t target =
            zip_source_seek_compute_offset(position, bytes.size(), data, size, &error);
        if (target >= 0) position = static_cast<size_t>(target);
        return std::min<zip_int64_t>(target, 0);
      }
      case ZIP_SOURCE_TELL:
        return static_cast<zip_int64_t>(position);
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = bytes.size();
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&error, data, size);
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      default:
        return 0;
    }
  }
};

ZipArchive::ZipArchive(std::span<const std::byte> bytes) : source_(std::make_unique<Source>()) {
  source_->bytes = bytes;
  const auto serve = [](void* source, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    return static_cast<Source*>(source)->serve(data, size, command);
  };
  zip_source_t* source = zip_source_function_create(serve, source_.get(), nullptr);
  if (source != nullptr) archive_ = zip_open_from_source(source, ZIP_RDONLY, nullptr);
  if (archive_ != nullptr) return;
  zip_source_free(source);
  throw Error("it is cut off, or not a zip archive");
}

ZipArchive::~ZipArchive() { zip_discard(archive_); }

std::vector<std::string> ZipArchive::names() const {
  std::vector<std::string> all;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive_, 0); ++i) {
    const char* name = zip_get_name(archive_, static_cast<zip_uint64_t>(i), 0);
    if (name != nullptr) all.emplace_back(name);
  }
  return all;
}

bool ZipArchive::has(const std::string& name) const {
  return zip_name_locate(archive_, name.c_str(), 0) >= 0;
}

std::span<const std::byte> ZipArchive::read(const std::string& name, std::vector<std::byte>& buffer,
                                            size_t most_unpacked_bytes) {
  zip_stat_t status;
  if (zip_stat(archive_, name.c_str(), 0, &status) != 0) {
    throw Error(fmt::format("it has no member {}", name));
  }
  if (status.size == 0) return {};
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member(
      zip_fopen_index(archive_, status.index, 0), zip_fclose);
  const auto damaged = [&] { return Error(fmt::format("its member {} is damaged", name)); };
  std::byte first{};
  if (!member || zip_fread(member.get(), &first, 1) != 1) throw damaged();
  if (status.comp_method == ZIP_CM_STORE && source_->last_read.size() == 1) {
    const auto offset = static_cast<size_t>(source_->last_read.data() - source_->bytes.data());
    if (status.size > source_->bytes.size() - offset) throw damaged();
    return source_->bytes.subspan(offset, status.size);
  }
  if (status.size > most_unpacked_bytes) {
    throw Error(
        fmt::format("its member {} unpacks to more than {} MiB", name, most_unpacked_bytes >> 20));
  }
  // It grows with what is really there, as the stated size may be false.
  buffer.assign(1, first);
  while (buffer.size() < status.size) {
    const size_t done = buffer.size();
    buffer.resize(std::min<size_t>(status.size, 2 * done + 65536));
    const size_t wanted = buffer.size() - done;
    if (zip_fread(member.get(), &buffer[done], wanted) != static_cast<zip_int64_t>(wanted)) {
      throw damaged();
    }
  }
  return buffer;
}

}  // namespace numprobe
