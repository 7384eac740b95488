// What the comparisons of runs, trainings, checkpoints and configurations have in common.
#pragma once

#include "base/progress.h"
#include "result/finding.h"
#include "trace/run.h"

namespace numprobe {

// A difference that the user expects of the matching modules or operators.
struct Tolerated {
  std::string pattern;
  double error = 0;  // Relative.

  // From "PATTERN=ERROR". Throws Error.
  static Tolerated parse(std::string_view text);
};

struct CompareOptions {
  NumberSet steps{};
  NumberSet ranks{};
  std::optional<std::filesystem::path> noise{};    // A second golden run.
  std::optional<std::filesystem::path> mapping{};  // YAML, from target to golden module paths.
  bool exact = false;
  bool list_calls = false;
  Progress progress{};
  std::optional<std::filesystem::path> sequences{};  // JSON: the token ids of each sequence.
  std::vector<Tolerated> tolerated{};
};

enum class Verdict : uint8_t { kIdentical, kEquivalent, kDiverged, kIncomparable };

inline std::string_view to_string(Verdict verdict) {
  constexpr std::array kNames{"identical", "equivalent", "diverged", "incomparable"};
  return kNames[static_cast<size_t>(verdict)];
}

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

// A tensor or a gradient of two sides. A side that lacks it has no name.
struct TensorRow {
  std::string golden;
  std::string target;
  Dims golden_shape;
  Dims shape;
  std::optional<double> distance;
  std::optional<double> relative;
  std::optional<double> cosine;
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

inline constexpr size_t kMostCulprits = 100;

struct Comparison {
  std::string golden;
  std::string target;
  Verdict verdict = Verdict::kIncomparable;
  std::string summary;            // One sentence on the verdict.
  std::vector<Finding> culprits;  // The earliest first.
  int64_t more_culprits = 0;      // Found past kMostCulprits.
  Coverage coverage;
  std::vector<std::string> notes;
  std::vector<std::string> advice;
};

}  // namespace numprobe
