#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "graph/reader.h"
#include "result/finding.h"

namespace numprobe {

enum class NanVerdict : uint8_t { kClean, kFound, kInconclusive };

std::string_view to_string(NanVerdict verdict);

// A call on the way from the origin of a NaN or Inf to the harm that it does.
struct ChainLink {
  Place place;
  std::string event;                  // What happens here.
  std::vector<std::string> operands;  // Of a call that makes a NaN or Inf.
  int64_t passed_before = 0;          // Calls since the last link that only passed it on.
};

struct NanSearch {
  std::string run;
  NanVerdict verdict = NanVerdict::kInconclusive;
  std::string summary;
  std::optional<Finding> culprit;
  std::vector<ChainLink> chain;  // From the origin to the harm.
  int64_t steps = 0;
  int64_t ranks = 0;
  int64_t values = 0;
  std::vector<std::string> notes;
  std::vector<std::string> advice;
};

// What one step of one rank shows.
struct NanScan {
  bool is_finished = false;
  bool is_skipped = false;
  int64_t values = 0;
  int64_t masks = 0;
  int64_t harmless = 0;
  std::string first_harmless;
  std::optional<std::tuple<ValueId, CallId, std::string>> harm;

  auto fields() {
    return std::tie(is_finished, is_skipped, values, masks, harmless, first_harmless, harm);
  }
};

using NanScans = std::map<std::pair<int64_t, int>, NanScan>;  // By step and rank.
using NanScanner = std::function<NanScans(const std::vector<int64_t>& steps)>;

NanScans scan_for_nan(const Reader& reader, const Run& run, const std::vector<int64_t>& steps,
                      const std::vector<int64_t>& ranks);

NanSearch find_nan(const Reader& reader, const Run& run, const NumberSet& steps,
                   const Progress& progress, const NanScanner& scan);

// Finds the first NaN or Inf that reaches a result, and follows it back to where it was born.
// Throws Error if the run cannot be read.
NanSearch find_nan(const Reader& reader, const std::filesystem::path& path, const NumberSet& steps,
                   const Progress& progress);

}  // namespace numprobe
