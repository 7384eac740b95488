// The tests that one column of errors is put to.
#pragma once

#include "tokens/columns.h"
#include "tokens/token_fault.h"

namespace numprobe {

// The error that explains each token's at the next boundary. `gain` is as in mixing_gains().
Errors expected_errors(const std::vector<TokenPair>& pairs, const Errors& level, float gain,
                       double rounding);

struct ColumnTest {
  std::optional<TokenFault> fault;  // Without its boundary.
  double share_of_limit = 0;
};

// Errors under `floor` pass whatever led to them.
ColumnTest test_column(const std::vector<TokenPair>& pairs, const Errors& errors,
                       const Errors& expected, double floor);

}  // namespace numprobe
