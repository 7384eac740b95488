#pragma once

#include "tokens/passes.h"

namespace numprobe {

// The first boundary at which tokens are further off than what led there explains.
struct TokenFault {
  enum class Kind : uint8_t {
    kRows,
    kChoices,    // More flip than ties explain.
    kPositions,  // The runs give the tokens other positions, and that matters.
    kWeighting,  // The loss weighs sequences differently.
  };

  Kind kind = Kind::kRows;
  const Boundary* boundary = nullptr;  // The target's.
  size_t pair = 0;                     // The first bad token.
  double error_in = 0;
  double error_out = 0;
  double limit = 0;
  int64_t bad_tokens = 0;
  int64_t tokens = 0;
  bool affects_prefill = false;
};

}  // namespace numprobe
