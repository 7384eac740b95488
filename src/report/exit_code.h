#pragma once

#include <cstdint>

#include "analysis/comparison.h"

namespace numprobe {

enum ExitCode : uint8_t { kNothingFound = 0, kFound = 1, kCannotTell = 2 };

inline ExitCode exit_code(Verdict verdict) {
  if (verdict == Verdict::kIncomparable) return kCannotTell;
  return verdict == Verdict::kDiverged ? kFound : kNothingFound;
}

// The verdicts on a single run come in the order of the codes.
template <typename OwnVerdict>
ExitCode exit_code(OwnVerdict verdict) {
  static_assert(static_cast<int>(OwnVerdict::kInconclusive) == kCannotTell);
  return static_cast<ExitCode>(verdict);
}

}  // namespace numprobe
