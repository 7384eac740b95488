#pragma once

#include "judge/totals.h"

namespace numprobe {

// Joins what the tokens show to the finished totals of the calls.
void add_tokens(const TokenComparison& tokens, Totals& totals);

}  // namespace numprobe
