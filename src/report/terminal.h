// Verdicts as text that fits one screen.
#pragma once

#include <string>

#include "analysis/comparison.h"
#include "analysis/nan/search.h"
#include "analysis/sensitivity.h"
#include "monitor/health.h"
#include "replay/check.h"

namespace numprobe {

std::string to_text(const Comparison& result);
std::string to_text(const Health& result);
std::string alert_lines(const std::vector<Alert>& alerts, size_t most_lines = SIZE_MAX);
std::string to_text(const NanSearch& result);
std::string to_text(const CheckReport& result);
std::string to_text(const Sensitivity& result);

}  // namespace numprobe
