#include "trace/format.h"

#include <libdeflate.h>

#include "base/number_set.h"

namespace numprobe {

uint32_t checksum(std::span<const std::byte> bytes) {
  return libdeflate_crc32(0, bytes.data(), bytes.size());
}

std::filesystem::path trace_path(const std::filesystem::path& run, int rank) {
  return run / ("rank" + std::to_string(rank) + ".trace");
}

std::filesystem::path tensors_path(const std::filesystem::path& trace) {
  return std::filesystem::path(trace).replace_extension(".tensors");
}

std::filesystem::path steps_path(const std::filesystem::path& trace) {
  return std::filesystem::path(trace).replace_extension(".steps");
}

std::map<int64_t, std::filesystem::path> step_files_of(const std::filesystem::path& trace) {
  std::map<int64_t, std::filesystem::path> files;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(steps_path(trace), absent)) {
    const std::optional<int64_t> number = number_after("step", entry.path().stem().string());
    if (number && entry.path().extension() == ".trace") files[*number] = entry.path();
  }
  return files;
}

std::optional<int> rank_of_trace(const std::filesystem::path& file) {
  const auto rank = static_cast<int>(number_after("rank", file.stem().string()).value_or(-1));
  return rank >= 0 && trace_path("", rank) == file.filename() ? std::optional(rank) : std::nullopt;
}

}  // namespace numprobe
