// Chooses the comparison that suits two paths.
#pragma once

#include <variant>

#include "checkpoint/checkpoint_comparison.h"
#include "judge/run_comparison.h"
#include "monitor/training_comparison.h"
#include "settings/differences.h"

namespace numprobe {

struct AnyComparison {
  std::variant<RunComparison, TrainingComparison, CheckpointComparison, ConfigurationComparison>
      own;

  Comparison& common() {
    return std::visit([](Comparison& one) -> Comparison& { return one; }, own);
  }
  [[nodiscard]] const Comparison& common() const {
    return const_cast<AnyComparison*>(this)->common();
  }
};

using RunPair = std::pair<Run, Run>;

// Two recorded or monitored runs, which it opens no further than their comparison needs.
AnyComparison compare_opened(const std::function<RunPair(const Extent&)>& open,
                             const RunCompareOptions& options);

// Recordings, monitored runs or checkpoints, whichever the two are. Without a target, the ranks of
// the golden run. Throws Error.
AnyComparison compare_any(const std::filesystem::path& golden,
                          const std::optional<std::filesystem::path>& target,
                          const RunCompareOptions& options);

}  // namespace numprobe
