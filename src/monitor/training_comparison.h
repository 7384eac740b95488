#pragma once

#include "result/comparison.h"
#include "trace/run.h"

namespace numprobe {

struct GradientRow : TensorRow {
  int64_t step = 0;
  int rank = 0;
  std::optional<double> sign_agreement;
};

struct TrainingComparison : Comparison {
  std::vector<GradientRow> parameters;             // Only on request.
  std::vector<std::pair<int64_t, double>> course;  // By step, the error of all gradients together.
  std::vector<SettingPair> configuration;          // The settings that differ.
};

// Finds the first step and parameter in which two monitored runs diverge by more than noise.
TrainingComparison compare_trainings(const Run& golden, const Run& target,
                                     const CompareOptions& options);

}  // namespace numprobe
