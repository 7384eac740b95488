#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "analysis/finding.h"
#include "analysis/measure.h"
#include "trace/number_set.h"

namespace numprobe {

class DumpShelf;

// Told how much of the work is done, from 0 to 1. It may throw to stop the work.
using Progress = std::function<void(double)>;

struct CompareOptions {
  NumberSet steps;
  NumberSet ranks;
  std::optional<std::filesystem::path> noise;    // A second golden run.
  std::optional<std::filesystem::path> mapping;  // YAML, from target to golden module paths.
  bool exact = false;
  bool list_calls = false;
  Progress progress;
  // Entries of msprobe's dumps that pair whatever else is found: the golden name, then the
  // target's.
  std::vector<std::pair<std::string, std::string>> entry_pairs{};
  std::shared_ptr<DumpShelf> shelf{};  // For a caller that reads those dumps too.
};

enum class Verdict : uint8_t { kIdentical, kEquivalent, kDiverged, kIncomparable };

std::string_view to_string(Verdict verdict);

// Calls that compute, and weights; views and allocations are not counted.
struct Coverage {
  int64_t compared = 0;     // Paired and measured.
  int64_t at_boundary = 0;  // Unpaired, but what they lead to was measured.
  int64_t not_compared = 0;
  int64_t golden_not_compared = 0;
  int64_t values = 0;  // Pairs of tensors measured,
  int64_t identical = 0;
  int64_t exactly = 0;  // and from whole tensors.
  int64_t steps = 0;
  int64_t ranks = 0;
};

// One measured pair of tensors.
struct MeasuredCall {
  Place place;
  std::string slot;
  Measure measure;
  double error_in = 0;
  double error_limit = 0;  // Relative.
};

struct Comparison {
  std::string golden;
  std::string target;
  Verdict verdict = Verdict::kIncomparable;
  std::string summary;            // One sentence on the verdict.
  std::vector<Finding> culprits;  // The earliest first.
  int64_t more_culprits = 0;      // Found past the limit of that list.
  Coverage coverage;
  std::optional<MeasuredCall> largest;  // The result that is furthest off.
  std::vector<std::string> notes;
  std::vector<std::string> advice;
  std::vector<MeasuredCall> calls;  // Only on request.
};

// Throws Error if a run cannot be read.
Comparison compare_runs(const std::filesystem::path& golden, const std::filesystem::path& target,
                        const CompareOptions& options);

// Holds the ranks of one run against each other: weights and gradients that should be replicas.
Comparison compare_replicas(const std::filesystem::path& path, const CompareOptions& options);

}  // namespace numprobe
