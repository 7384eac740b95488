#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/number_set.h"
#include "kernels/checksum.h"
#include "record/kernel_dump_options.h"
#include "record/split.h"
#include "trace/call.h"
#include "trace/step_ring.h"

namespace numprobe {

enum class Level : uint8_t {
  kStructure,  // Modules and operators with shapes and scalars; no tensor is read.
  kModule,
  kOperator,
  kKernel,  // MindSpore writes the files.

};

enum class Perturbation : uint8_t { kNone, kPrecision, kNoise, kBit, kSwap, kRepeat, kCpu };

// docs/recording.md describes each option.
struct RecordOptions {
  Level level = Level::kOperator;
  NumberSet steps;
  NumberSet ranks;
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  std::vector<std::string> between;  // Empty, or the first and the last call.
  std::vector<Phase> phases{Phase::kForward, Phase::kBackward, Phase::kOptimizer};
  bool inputs = true;
  bool outputs = true;
  std::vector<std::string> tensors;  // Patterns; "*" keeps all.
  int64_t keep_nonfinite = 0;
  int64_t keep_differing = 0;
  std::string baseline;  // The earlier run for keep_differing.
  struct Sharding {
    std::string pattern;
    Split split;
  };
  std::vector<Sharding> sharding;
  Retention retention;
  bool tokens = false;
  bool reread = false;
  bool overwrite = false;
  Perturbation perturb = Perturbation::kNone;
  bool fix = false;
  bool for_follow = false;
  std::string follow;  // The golden run.
  std::vector<std::string> substitute;
  std::string mapping;
  KernelDumpOptions kernel;
  // Not options of `record`: for packages that write the trace in another format.
  Checksum checksum = Checksum::kNone;
  bool quiet = false;       // No warning of patterns that matched nothing.
  std::optional<int> rank;  // In place of the one that the framework tells.

  [[nodiscard]] bool may_keep_tensors() const {
    return !tensors.empty() || for_follow || keep_nonfinite + keep_differing > 0;
  }

  // Options reach the engine as one JSON object, from Python and from the command line alike.
  // Throws Error, which names the option and what it takes.
  static RecordOptions from_json(std::string_view json);
};

std::string_view to_string(Level level);
std::string_view to_string(Perturbation kind);
std::string_view to_string(Checksum kind);

// The options that leave calls out of a recorded step, as text; empty if there are none.
std::string describe_selection(const RecordOptions& options);

}  // namespace numprobe
