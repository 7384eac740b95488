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
class Evidence;
class RankDelegates;
class Run;
struct Charges;
struct Ruling;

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
  // Told of each step of each rank when it has been judged.
  std::function<void(const Evidence&, const Charges&, const Ruling&)> observe{};
  RankDelegates* delegates = nullptr;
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

  auto fields() { return std::tie(place, slot, measure, error_in, error_limit); }
};

// A tensor of two checkpoints, or a gradient of two monitored runs. A side that lacks it has no
// name.
struct ParameterComparison {
  std::string golden;
  std::string target;
  Dims golden_shape;
  Dims shape;
  int64_t step = 0;
  int rank = 0;
  std::optional<double> distance;
  std::optional<double> relative;
  std::optional<double> cosine;
  std::optional<double> sign_agreement;
  bool is_transposed = false;
  std::string tied_to;
};

// A setting of two jobs. A side that lacks it has no key and no value.
struct SettingPair {
  std::string section;
  std::string golden_key;
  std::string target_key;
  std::optional<std::string> golden;
  std::optional<std::string> target;
  bool is_same = false;
  bool may_explain = false;

  [[nodiscard]] const std::string& key() const { return target ? target_key : golden_key; }
};

struct Comparison {
  enum class Subject : uint8_t { kRecordings, kTrainings, kCheckpoints, kConfigurations };
  struct StepError {
    int64_t step;
    double error;
  };

  Subject subject = Subject::kRecordings;
  bool lists_all = false;  // Whether its text shows every parameter.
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
  std::vector<MeasuredCall> calls;              // Only on request.
  std::vector<ParameterComparison> parameters;  // Of trainings, only on request.
  std::vector<SettingPair> configuration;       // Those that differ.
  std::vector<StepError> course;  // Of trainings: how far all gradients together are apart.
};

std::vector<int64_t> common_steps(const Run& golden, const Run& target, const NumberSet& choice);

// Throws Error if a run cannot be read.
Comparison compare_runs(const std::filesystem::path& golden, const std::filesystem::path& target,
                        const CompareOptions& options);

Comparison compare_runs(const Run& golden, const Run& target, const CompareOptions& options);

// Holds the ranks of one run against each other: weights and gradients that should be replicas.
Comparison compare_replicas(const std::filesystem::path& path, const CompareOptions& options);

}  // namespace numprobe
