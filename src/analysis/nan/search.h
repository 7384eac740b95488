#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "analysis/comparison.h"
#include "analysis/finding.h"

namespace numprobe {

enum class NanVerdict : uint8_t { kClean, kFound, kInconclusive };

std::string_view to_string(NanVerdict verdict);

// A call on the way from the birth of a NaN or Inf to the harm that it does.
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
  std::vector<ChainLink> chain;  // From the birth to the harm.
  int64_t steps = 0;
  int64_t ranks = 0;
  int64_t values = 0;
  std::vector<std::string> notes;
  std::vector<std::string> advice;
};

// Finds the first NaN or Inf that reaches a result, and follows it back to where it was born.
// Throws Error if the run cannot be read.
NanSearch find_nan(const std::filesystem::path& path, const NumberSet& steps,
                   const Progress& progress);

}  // namespace numprobe
