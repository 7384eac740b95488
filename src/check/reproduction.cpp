#include "check/reproduction.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/shell_word.h"
#include "check/check.h"
#include "trace/tensor_store.h"

namespace numprobe {
namespace {

// Writes the golden result to a file in `folder`, if the runs kept it and the culprit's inputs.
std::optional<CheckOptions::Golden> golden_result(const Reader& reader,
                                                  const Comparison& comparison,
                                                  const std::filesystem::path& folder) {
  const Finding& culprit = comparison.culprits.front();
  if (culprit.golden_value == 0 || !culprit.error_limit) return std::nullopt;
  const Run golden_run = reader.open(comparison.golden, {});
  const Run target_run = reader.open(comparison.target, {});
  const Step golden = golden_run.load(culprit.golden_rank, culprit.place.step);
  const Step target = target_run.load(culprit.place.rank, culprit.place.step);
  const Call& call = target.calls[culprit.place.call];
  const TensorView result = golden.content_of(culprit.golden_value);
  if (result.data == nullptr || std::ranges::any_of(call.inputs, [&](const Slot& input) {
        return input.value != 0 && target.content_of(input.value).data == nullptr;
      }))
    return std::nullopt;
  std::filesystem::create_directories(folder);
  const std::filesystem::path file = folder / "golden.tensor";
  std::filesystem::remove(file);
  TensorStore(file).store(result, *golden.statistics_of(culprit.golden_value));
  const auto position = std::ranges::find(call.outputs, culprit.value, &Slot::value);
  return CheckOptions::Golden{file, result.dtype, element_count(result.layout.shape),
                              static_cast<size_t>(position - call.outputs.begin()),
                              *culprit.error_limit};
}

}  // namespace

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
  bool shows_nothing = false;
  try {
    options.golden = golden_result(source.reader, comparison, folder);
    for (const CheckedCalls& group : check_run(source, comparison.target, options).groups) {
      culprit.script = group.outcome.script;
      skip_reason = group.outcome.flaw ? group.outcome.flaw->reason : group.outcome.skipped;
      shows_nothing = group.outcome.is_own_reference && !group.outcome.flaw && !options.golden;
    }
  } catch (const Error& error) {
    skip_reason = error.what();
  }
  if (options.golden) std::filesystem::remove(options.golden->file);
  if (shows_nothing && !culprit.script.empty()) {
    comparison.notes.push_back(fmt::format(
        "The script holds {} only against itself in float64, and passes. To hold it against the "
        "golden result, record both runs with --tensors {}.",
        culprit.place.op, shell_word(culprit.place.module.empty() ? "*" : culprit.place.module)));
  }
  if (culprit.script.empty()) {
    comparison.notes.push_back("No script was written: " + skip_reason);
  } else {
    comparison.advice.push_back("Run it alone, without numprobe: python " +
                                shell_word(culprit.script));
  }
}

}  // namespace numprobe
