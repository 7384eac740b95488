// Verdicts as text that fits one screen.
#pragma once

#include <string>

#include "check/check.h"
#include "check/sensitivity.h"
#include "compare/any_comparison.h"
#include "monitor/health.h"
#include "nan/search.h"

namespace numprobe {

std::string to_text(const AnyComparison& result);
std::string to_text(const Health& result);
std::string alert_lines(const std::vector<Alert>& alerts, size_t most_lines = SIZE_MAX);
std::string to_text(const NanSearch& result);
std::string to_text(const CheckReport& result);
std::string to_text(const Sensitivity& result);

}  // namespace numprobe
