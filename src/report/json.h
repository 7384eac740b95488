// Verdicts as JSON. Programs depend on these keys: add to them, but never rename one.
#pragma once

#include <string>
#include <string_view>

#include "analysis/comparison.h"
#include "analysis/nan/search.h"
#include "analysis/sensitivity.h"
#include "monitor/health.h"
#include "replay/check.h"

namespace numprobe {

std::string to_json(const Comparison& result);
std::string to_json(const Health& result);
std::string to_json(const NanSearch& result);
std::string to_json(const CheckReport& result);
std::string to_json(const Sensitivity& result);

// For a command that could not read its input.
std::string failure_json(std::string_view verdict, std::string_view message);

}  // namespace numprobe
