// One step of one rank, as a page holds it. web/scene.js reads what this writes.
#pragma once

#include <string>
#include <vector>

#include "analysis/blame/ruling.h"

namespace numprobe {

// Of all scenes of a page together.
inline constexpr size_t kMostPageCalls = 250'000;

enum class Standing : uint8_t { kNone, kClean, kNotCompared, kVictim, kGuilty };

struct Scene {
  int64_t step = 0;
  int rank = 0;
  size_t calls = 0;
  std::string json;
};

Scene scene_of(const Evidence& evidence, const Charges& charges, const Ruling& ruling);

// Of a single run. `standings` are by call.
Scene scene_of(const Step& step, const std::vector<Standing>& standings);

}  // namespace numprobe
