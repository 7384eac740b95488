#include <fmt/core.h>

#include "base/text.h"
#include "check/reproduction.h"
#include "cli/commands.h"
#include "cli/judging.h"
#include "compare/any_comparison.h"
#include "msprobe/dump/cases.h"
#include "msprobe/export/dump_writer.h"
#include "nan/search.h"
#include "record/selection.h"
#include "report/json.h"
#include "report/listing.h"
#include "report/sheets.h"
#include "report/terminal.h"

namespace numprobe {
namespace {

std::vector<CallId> chosen_calls(const Step& step, const ShowArguments& arguments) {
  if (arguments.call) return {*arguments.call};
  std::vector<CallId> calls;
  if (!arguments.calls && arguments.match.empty()) return calls;
  NamePatterns patterns(arguments.match);
  for (CallId id = 1; id < step.call_end(); ++id) {
    if (patterns.empty() || patterns.matches(step.calls[id])) calls.push_back(id);
  }
  if (calls.empty()) throw Error(fmt::format("No call of step {} matches.", step.number));
  return calls;
}

}  // namespace

int compare_command(const CompareArguments& arguments) {
  PageParts parts;
  return judge(
      arguments.outputs, to_string(Verdict::kIncomparable),
      [&](Progress progress) {
        RunCompareOptions options{
            {NumberSet::parse(arguments.steps, "--steps"),
             NumberSet::parse(arguments.ranks, "--ranks"), arguments.noise, arguments.mapping,
             arguments.exact, arguments.calls || arguments.csv || arguments.xlsx,
             std::move(progress)},
            msprobe::reader()};
        if (arguments.outputs.html) parts.follow(options);
        AnyComparison result = compare_any(arguments.golden, arguments.target, options);
        if (arguments.reproduce)
          add_reproduction(msprobe::cases(), result.common(), *arguments.reproduce,
                           arguments.python);
        if (arguments.csv) write_sheet(result, *arguments.csv, SheetFile::Format::kCsv);
        if (arguments.xlsx) write_sheet(result, *arguments.xlsx, SheetFile::Format::kXlsx);
        set_listing(result, arguments.calls);
        return result;
      },
      parts);
}

int nan_command(const NanArguments& arguments) {
  return judge(arguments.outputs, to_string(NanVerdict::kInconclusive),
               [&](const Progress& progress) {
                 return find_nan(msprobe::reader(), arguments.run,
                                 NumberSet::parse(arguments.steps, "--steps"), progress);
               });
}

int export_command(const ExportArguments& arguments) {
  const Run run(arguments.run);
  const std::filesystem::path output = arguments.output.empty()
                                           ? run.first().path().parent_path()
                                           : std::filesystem::path(arguments.output);
  const int64_t folders =
      export_as_msprobe(run, output, NumberSet::parse(arguments.steps, "--steps"),
                        NumberSet::parse(arguments.ranks, "--ranks"));
  if (folders == 0) throw Error(arguments.run + " has no chosen step of a chosen rank.");
  print(fmt::format("Wrote {} in {}\n", counted(folders, "folder"), printable(output.string())));
  print_caveats(run.caveats());
  return kNothingFound;
}

int show_command(const ShowArguments& arguments) {
  const Run run = msprobe::reader().open(arguments.run, {});
  const bool wants_summary =
      !arguments.calls && arguments.match.empty() && !arguments.call && !arguments.tensor;
  std::optional<Step> step;
  if (!wants_summary || arguments.step || arguments.rank || run.first().has_steps()) {
    step = run.load(arguments.rank, arguments.step);
  }
  const Step* shown = step ? &*step : nullptr;
  const std::vector<CallId> calls = step ? chosen_calls(*step, arguments) : std::vector<CallId>{};
  std::string text;
  if (wants_summary || !step) {
    text = describe_run(run, shown);
  } else if (arguments.tensor) {
    text = describe_value(*step, *arguments.tensor);
  } else {
    text = arguments.call ? describe_call(*step, *arguments.call) : list_calls(*step, calls);
  }
  if (arguments.outputs.json != "-") print(text);
  if (arguments.outputs.json) write_json(*arguments.outputs.json, run_to_json(run, shown, calls));
  if (arguments.outputs.html) write_output(*arguments.outputs.html, run_to_html(run, shown));
  if (!wants_summary) print_caveats(run.caveats());
  return kNothingFound;
}

}  // namespace numprobe
