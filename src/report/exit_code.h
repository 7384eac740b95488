#pragma once

#include <cstdint>

#include "compare/any_comparison.h"

namespace numprobe {

enum ExitCode : uint8_t { kNothingFound = 0, kFound = 1, kCannotTell = 2 };

inline ExitCode exit_code(const AnyComparison& result) {
  const Verdict verdict = result.common().verdict;
  if (verdict == Verdict::kIncomparable) return kCannotTell;
  return verdict == Verdict::kDiverged ? kFound : kNothingFound;
}

// The verdicts on a single run come in the order of the codes.
ExitCode exit_code(const auto& result) {
  static_assert(static_cast<int>(decltype(result.verdict)::kInconclusive) == kCannotTell);
  return static_cast<ExitCode>(result.verdict);
}

}  // namespace numprobe
