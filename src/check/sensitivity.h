// Ranks the calls of a perturbed run by how far their results moved.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/progress.h"
#include "result/finding.h"
#include "trace/run.h"

namespace numprobe {

// One rerun of one call. Changes are relative.
struct Reaction {
  CallId call = 0;
  double change_in = 0;
  double change_out = 0;
  int64_t output = 0;
  double score = 0;  // The change of the result, in units of that of the input and one rounding.
  double threshold = 0;
};

// Learns a threshold for each place in the model over the first `warmup` steps that it is shown.
class ReactionJudge {
 public:
  explicit ReactionJudge(int64_t warmup) : warmup_(warmup) {}

  // Those of a step in the warm-up have an infinite threshold.
  std::vector<Reaction> judge(const Trace& trace, const Step& step);

 private:
  int64_t warmup_;
  std::vector<int64_t> first_steps_;
  std::map<std::string, double> learned_;
};

enum class SensitivityVerdict : uint8_t { kSteady, kSensitive, kInconclusive };

std::string_view to_string(SensitivityVerdict verdict);

struct SensitiveCall {
  Place place;  // Where it reacted most.
  Reaction reaction;
  int64_t calls = 0;
  int64_t above = 0;  // Their threshold.
};

struct Sensitivity {
  std::string run;
  std::string perturbation;
  SensitivityVerdict verdict = SensitivityVerdict::kInconclusive;
  std::string summary;
  std::optional<Finding> culprit;
  std::vector<SensitiveCall> ranking;  // One for each place in the model, the most sensitive first.
  int64_t calls = 0;
  int64_t steps = 0;
  std::vector<std::string> notes;
  std::vector<std::string> advice;
};

// Throws Error if the run cannot be read.
Sensitivity rank_sensitivity(const std::filesystem::path& path, const NumberSet& steps,
                             int64_t warmup, const Progress& progress);

}  // namespace numprobe
