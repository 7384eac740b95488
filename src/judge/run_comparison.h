// Two recorded runs compared. verdict.cpp decides; this is the way in.
#pragma once

#include "graph/reader.h"
#include "match/measure.h"
#include "result/comparison.h"
#include "tokens/token_comparison.h"

namespace numprobe {

class RankDelegates;
class StepDiff;
struct Assessment;
struct Blame;

struct RunCompareOptions : CompareOptions {
  Reader reader{};
  // Imported calls that pair whatever else is found: the target's entry, then the golden one.
  std::multimap<std::string, std::string, std::less<>> entry_pairs{};
  // Told of each step of each rank when it has been judged.
  std::function<void(const StepDiff&, const Assessment&, const Blame&)> observe{};
  RankDelegates* delegates = nullptr;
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

// One outcome, as the audit found it.
struct AuditedOutcome {
  std::string name;  // Such as "the gradient of fc.weight".
  Place place;
  std::optional<double> error;  // Relative; nothing if it could not be measured.
  // If it is not accounted for: why, as a sentence, and what would settle it.
  std::string problem;
  std::string remedy;
  bool is_narrow = false;  // The noise of 16-bit types may be why.

  auto fields() { return std::tie(name, place, error, problem, remedy, is_narrow); }
};

// The largest relative error that a module makes when it is given the golden tensors.
struct OwnError {
  std::string module;
  double error = 0;  // Infinite for NaN, Inf or masks in other places.
  Phase phase = Phase::kForward;
  int64_t step = 0;
  bool is_faulty = false;

  auto fields() { return std::tie(module, error, phase, step, is_faulty); }
};

// Of a target that was given the golden run's tensors.
struct FollowedReport {
  std::vector<std::string> substitutes;  // The patterns; empty if all modules followed.
  std::vector<Finding> substituted;      // The culprits in those modules.
  bool is_confirmed = false;             // There are some, and the runs agree otherwise.
  int64_t free_calls = 0;                // Of modules that could not be followed.
  std::vector<OwnError> ranking;         // The largest first.
};

struct RunComparison : Comparison {
  // The first that is not accounted for, or else the one that is furthest off.
  std::optional<AuditedOutcome> outcome;
  std::optional<TokenReport> tokens;  // If both runs recorded rows.
  std::optional<FollowedReport> followed;
  std::vector<MeasuredCall> calls;         // Only on request.
  std::vector<SettingPair> configuration;  // The settings that differ.
};

// These throw Error if a run cannot be read.
RunComparison compare_runs(const std::filesystem::path& golden, const std::filesystem::path& target,
                           const RunCompareOptions& options);
RunComparison compare_runs(const Run& golden, const Run& target, const RunCompareOptions& options);

// Holds the ranks of one run against each other: weights and gradients that should be replicas.
RunComparison compare_replicas(const std::filesystem::path& path, const RunCompareOptions& options);

}  // namespace numprobe
