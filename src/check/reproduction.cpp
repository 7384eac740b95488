#include "check/reproduction.h"

#include "base/error.h"
#include "base/shell_word.h"
#include "check/check.h"

namespace numprobe {

void add_reproduction(const CaseSource& source, Comparison& comparison,
                      const std::filesystem::path& folder, const std::string& python,
                      const std::vector<std::string>& imports) {
  if (comparison.culprits.empty()) return;
  Finding& culprit = comparison.culprits.front();
  CheckOptions options;
  options.only = culprit.place;
  options.output = folder;
  options.python = python;
  options.imports = imports;
  std::string skip_reason = "the culprit is no operator of the target";
  try {
    for (const CheckedCalls& group : check_run(source, comparison.target, options).groups) {
      culprit.script = group.outcome.script;
      skip_reason = group.outcome.flaw ? group.outcome.flaw->reason : group.outcome.skipped;
    }
  } catch (const Error& error) {
    skip_reason = error.what();
  }
  if (culprit.script.empty()) {
    comparison.notes.push_back("No script was written: " + skip_reason);
  } else {
    comparison.advice.push_back("Run it alone, without numprobe: python " +
                                shell_word(culprit.script));
  }
}

}  // namespace numprobe
