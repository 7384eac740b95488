// What judging one step of one rank needs to know from outside that step.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "graph/data_flow.h"
#include "judge/error_model.h"
#include "match/packing.h"
#include "result/comparison.h"

namespace numprobe {

// The errors with which the previous step left its values, by digest.
using CarriedErrors = std::unordered_map<uint64_t, double>;

// The errors that all ranks fed into each collective.
struct CollectiveErrors {
  struct Fed {
    double relative = 0;  // The largest.
    double error = 0;     // The sum.
    double norm = 0;      // The sum.
    int ranks = 0;
  };

  std::map<CollectiveKey, Fed> fed;
  bool is_complete = false;  // False while the ranks are still being gathered.

  auto fields() { return std::tie(fed, is_complete); }
};

// What is known of one of the two runs.
struct RunContext {
  const CarriedErrors* carried = nullptr;
  const CollectiveErrors* collectives = nullptr;
};

struct StepContext {
  RunContext golden;
  RunContext target;
  KernelPrecision kernels;
  bool exact = false;
  bool may_use_threads = false;  // No other step is being judged.
  // The runs split the model over ranks differently, so a module's output may be a part or a term.
  bool layouts_differ = false;
  bool golden_is_split = false;  // Then the golden run has the more ranks.
  // Both recorded all of the step with the same selection, so what one lacks was not done.
  bool both_whole = true;
  bool both_have_operators = true;  // Neither was recorded at level `module`.
  // The models' outputs are judged token by token, and are typically so far off.
  std::optional<double> token_level;
  bool regroups = false;  // As in TokenReport.
  std::span<const Packing> packings;
  // The target was given the golden tensors: in all modules, or for the results of `substitutes`.
  bool is_followed = false;
  std::vector<std::string> substitutes;
  std::span<const Tolerated> tolerated;
  // How far each golden value is from its counterpart in a second golden run.
  std::vector<double> noise;
  // Told, if set, what share of the step has been measured.
  std::function<void(double)> progress;

  [[nodiscard]] bool follows_all() const { return is_followed && substitutes.empty(); }
};

}  // namespace numprobe
