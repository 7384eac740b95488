// What the commands that give a verdict share.
#pragma once

#include <optional>
#include <string>

#include "cli/options.h"
#include "cli/output.h"
#include "cli/progress_bar.h"
#include "msprobe/dump/reader.h"
#include "page/page.h"
#include "report/json.h"
#include "report/terminal.h"

namespace numprobe {

// The files say so if the input is bad, so that nobody reads an older result from them.
template <typename Analyse>
ExitCode judge(const Outputs& outputs, std::string_view failure, const Analyse& analyse,
               const PageParts& parts = {msprobe::reader()}) {
  const std::optional<std::string>& json = outputs.json;
  decltype(analyse(Progress())) result;
  try {
    ProgressBar bar;
    result = analyse(bar.callback());
  } catch (const std::exception& error) {
    if (json) write_json(*json, failure_json(failure, error.what()));
    if (outputs.html) write_output(*outputs.html, failure_html(failure, error.what()));
    throw;
  }
  if (json != "-") print(to_text(result));
  if (json) write_json(*json, to_json(result));
  if (outputs.html) write_output(*outputs.html, to_html(result, parts));
  return exit_code(result);
}

}  // namespace numprobe
