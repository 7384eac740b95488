// Verdicts as JSON. Programs depend on these keys: add to them, but never rename one.
#pragma once

#include <string>
#include <string_view>

#include "check/check.h"
#include "check/sensitivity.h"
#include "compare/any_comparison.h"
#include "monitor/health.h"
#include "nan/search.h"

namespace numprobe {

std::string to_json(const AnyComparison& result);
std::string to_json(const Health& result);
std::string to_json(const NanSearch& result);
std::string to_json(const CheckReport& result);
std::string to_json(const Sensitivity& result);

// For a command that could not read its input.
std::string failure_json(std::string_view verdict, std::string_view message);

}  // namespace numprobe
