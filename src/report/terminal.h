// Verdicts as text that fits one screen.
#pragma once

#include <string>

#include "analysis/comparison.h"
#include "analysis/nan/search.h"
#include "analysis/sensitivity.h"
#include "replay/check.h"

namespace numprobe {

std::string to_text(const Comparison& result);
std::string to_text(const NanSearch& result);
std::string to_text(const CheckReport& result);
std::string to_text(const Sensitivity& result);

}  // namespace numprobe
