#include "trace/format.h"

#include <libdeflate.h>

#include <charconv>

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
  constexpr std::string_view kPrefix = "rank";
  const std::string name = file.filename().string();
  if (!name.starts_with(kPrefix)) return std::nullopt;
  int rank = -1;
  std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), rank);
  if (rank < 0 || trace_path("", rank) != name) return std::nullopt;
  return rank;
}

}  // namespace numprobe
