// One step of one rank, as a page holds it. web/step_view.js reads what this writes.
#pragma once

#include <string>
#include <vector>

#include "judge/blame.h"

namespace numprobe {

// Of all views of a page together.
inline constexpr size_t kMostPageCalls = 250'000;

enum class CallStatus : uint8_t { kNone, kClean, kNotCompared, kUnexplained, kVictim, kGuilty };

struct StepView {
  int64_t step = 0;
  int rank = 0;
  size_t calls = 0;
  std::string json;
};

StepView view_of_step(const StepDiff& diff, const Assessment& assessment, const Blame& blame);

// Of a single run. `statuses` are by call.
StepView view_of_step(const Step& step, const std::vector<CallStatus>& statuses);

}  // namespace numprobe
