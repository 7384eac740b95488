// What a comparison says beyond its verdict if the target followed the golden run, or the user
// tolerates some difference.
#pragma once

#include "judge/totals.h"

namespace numprobe {

std::vector<std::string> substitutes_of(const Trace& trace);

// These come after the verdict, and qualify its sentence.
void report_following(const Run& target, Totals& totals);
void report_tolerated(const CompareOptions& options, Totals& totals);

}  // namespace numprobe
