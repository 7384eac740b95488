// What the commands that give a verdict share.
#pragma once

#include <optional>
#include <string>

#include "cli/output.h"
#include "cli/progress_bar.h"
#include "report/json.h"
#include "report/terminal.h"

namespace numprobe {

inline constexpr const char* kJsonHelp =
    "Write the result as JSON to FILE, or to standard output for -";

// The JSON file says so if the input is bad, so that no script reads an older result from it.
template <typename Analyse>
auto judge(const std::optional<std::string>& json, std::string_view failure,
           const Analyse& analyse) {
  decltype(analyse(Progress())) result;
  try {
    ProgressBar bar;
    result = analyse(bar.callback());
  } catch (const std::exception& error) {
    if (json) write_json(*json, failure_json(failure, error.what()));
    throw;
  }
  if (json != "-") print(to_text(result));
  if (json) write_json(*json, to_json(result));
  return result.verdict;
}

}  // namespace numprobe
