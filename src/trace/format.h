// The constants of the trace format. docs/format.md is its specification.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace numprobe {

inline constexpr std::string_view kMagic = "NUMPROBE";
// Version 2 has each step in a file of its own. Only a flight recorder writes it.
inline constexpr uint32_t kFormatVersion = 2;
inline constexpr uint32_t kOneFileVersion = 1;
inline constexpr size_t kFileHeaderBytes = 12;   // Magic, version.
inline constexpr size_t kRecordHeaderBytes = 8;  // Length, checksum.
inline constexpr size_t kRecordAlignment = 4;    // Lets one store publish a record's length.
inline constexpr size_t kTensorAlignment = 64;

inline constexpr size_t kMaxRecordBytes = size_t{1} << 26;
inline constexpr size_t kMaxTextBytes = 4096;
inline constexpr size_t kMaxSlots = size_t{1} << 18;  // Inputs or outputs of one call.
inline constexpr uint64_t kMaxRanks = 1 << 24;

// A trace holds each setting of its job as a fact "setting SECTION KEY".
inline constexpr std::string_view kSettingFact = "setting ";

enum class RecordType : uint8_t {
  kProcess = 1,
  kFact = 2,
  kText = 3,
  kFrame = 4,
  kStep = 5,
  kValue = 6,
  kSummary = 7,
  kContent = 8,
  kBegin = 9,
  kEnd = 10,
  kStepEnd = 11,
  kGap = 12,
  kClose = 13,
  kRows = 14,
  kIndex = 15,
};

constexpr size_t aligned(size_t bytes, size_t alignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

uint32_t checksum(std::span<const std::byte> bytes);

struct Process {
  int rank = 0;
  int world_size = 1;
};

// A run with this gap cannot pass.
inline constexpr std::string_view kCallsNotRecorded = "calls not recorded";

// Something that the recorder could not record.
struct Gap {
  std::string what;
  int64_t count = 0;
  std::string example;
};

std::filesystem::path trace_path(const std::filesystem::path& run, int rank);
std::filesystem::path tensors_path(const std::filesystem::path& trace);

// The folder of a trace's steps, and the files in it by their steps.
std::filesystem::path steps_path(const std::filesystem::path& trace);
std::map<int64_t, std::filesystem::path> step_files_of(const std::filesystem::path& trace);

// The rank of a file that trace_path() would name so.
std::optional<int> rank_of_trace(const std::filesystem::path& file);

}  // namespace numprobe
