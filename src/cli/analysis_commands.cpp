#include <fmt/format.h>

#include "base/text.h"
#include "check/reproduction.h"
#include "cli/commands.h"
#include "cli/judging.h"
#include "cli/options.h"
#include "compare/any_comparison.h"
#include "msprobe/dump/cases.h"
#include "msprobe/export/dump_writer.h"
#include "nan/search.h"
#include "report/listing.h"
#include "report/sheets.h"
#include "trace/name_patterns.h"

namespace numprobe {
namespace {

struct CompareArguments : CommonArguments {
  std::string golden;
  std::optional<std::string> target;
  std::optional<std::string> noise;
  std::optional<std::string> mapping;
  std::optional<std::string> sequences;
  std::optional<std::string> csv;
  std::optional<std::string> xlsx;
  std::optional<std::string> reproduce;
  std::string python;
  std::vector<std::string> imports;
  std::vector<std::string> tolerated;
  bool exact = false;
  bool calls = false;
};

struct ShowArguments {
  std::string run;
  std::optional<int64_t> step;
  std::optional<int> rank;
  bool calls = false;
  std::vector<std::string> match;
  std::optional<uint32_t> call;
  std::optional<uint32_t> tensor;
  Outputs outputs;
};

struct ExportArguments : CommonArguments {
  std::string output;
  std::string format;
};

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

int compare_command(const CompareArguments& arguments) {
  PageParts parts;
  return judge(
      arguments.outputs, to_string(Verdict::kIncomparable),
      [&](Progress progress) {
        RunCompareOptions options{
            {arguments.chosen_steps(), arguments.chosen_ranks(), arguments.noise, arguments.mapping,
             arguments.exact, arguments.calls || arguments.csv || arguments.xlsx,
             std::move(progress), arguments.sequences},
            msprobe::reader()};
        for (const std::string& text : arguments.tolerated)
          options.tolerated.push_back(Tolerated::parse(text));
        if (arguments.outputs.html) parts.follow(options);
        AnyComparison result = compare_any(arguments.golden, arguments.target, options);
        if (arguments.reproduce)
          add_reproduction(msprobe::cases(), result.common(), *arguments.reproduce,
                           arguments.python, arguments.imports);
        if (arguments.csv) write_sheet(result, *arguments.csv, SheetFile::Format::kCsv);
        if (arguments.xlsx) write_sheet(result, *arguments.xlsx, SheetFile::Format::kXlsx);
        set_listing(result, arguments.calls);
        return result;
      },
      parts);
}

int nan_command(const CommonArguments& arguments) {
  return judge(
      arguments.outputs, to_string(NanVerdict::kInconclusive), [&](const Progress& progress) {
        return find_nan(msprobe::reader(), arguments.run, arguments.chosen_steps(), progress);
      });
}

int export_command(const ExportArguments& arguments) {
  const Run run(arguments.run);
  const std::filesystem::path output = arguments.output.empty()
                                           ? run.first().path().parent_path()
                                           : std::filesystem::path(arguments.output);
  const int64_t folders =
      export_as_msprobe(run, output, arguments.chosen_steps(), arguments.chosen_ranks());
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

}  // namespace

void add_compare(CLI::App& app, int& code) {
  CLI::App& command = *app.add_subcommand(
      "compare", "Say whether two runs differ by more than rounding, and name the culprit");
  auto& arguments = run_when_parsed(command, code, compare_command);
  command.add_option("golden", arguments.golden, "The run or the checkpoint to trust")->required();
  command.add_option(
      "target", arguments.target,
      "The run to judge; without it, the golden run's ranks are held against each other");
  add_steps_and_ranks(command, arguments.steps, arguments.ranks);
  CLI::Option* noise = add_value(command, "--noise", arguments.noise, "RUN",
                                 "A second golden run: what differs between the two is noise");
  command.add_flag("--exact", arguments.exact, "Demand equal bits")->excludes(noise);
  add_value(command, "--sequences", arguments.sequences, "FILE",
            "JSON with the token ids of each sequence, where they cannot be found");
  add_value(command, "--mapping", arguments.mapping, "FILE",
            "YAML that maps the target's module paths to the golden run's");
  add_list(command, "--tolerate", arguments.tolerated, "PATTERN=ERROR",
           "A relative error to expect of matching modules, such as '*.mlp=0.02'; may repeat");
  command.add_flag("--calls", arguments.calls, "Also list every pair of tensors with its errors");
  add_outputs(command, arguments.outputs);
  add_value(command, "--reproduce", arguments.reproduce, "DIR",
            "Write a script into DIR that runs the culprit alone");
  add_python(command, arguments.python, "For --reproduce: the interpreter that has the framework");
  add_list(command, "--import", arguments.imports, "MODULE",
           "For --reproduce: a module or a .py file that registers operators; may repeat");
  add_value(command, "--csv", arguments.csv, "FILE",
            "Write a row for every pair of tensors to FILE");
  add_value(command, "--xlsx", arguments.xlsx, "FILE", "The same as an Excel workbook");
  command.footer("Exits with 0 if identical or equivalent, 1 if diverged, 2 if it cannot tell.");
}

void add_nan(CLI::App& app, int& code) {
  CLI::App& command =
      *app.add_subcommand("nan", "Find the call that makes the first NaN or Inf to reach a result");
  auto& arguments = run_when_parsed(command, code, nan_command);
  command.add_option("run", arguments.run, "The run's folder")->required();
  add_steps(command, arguments.steps);
  add_outputs(command, arguments.outputs);
  command.footer("Exits with 0 if there is none, 1 if one is found, 2 if it cannot tell.");
}

void add_show(CLI::App& app, int& code) {
  CLI::App& command = *app.add_subcommand("show", "Show what a run holds");
  auto& arguments = run_when_parsed(command, code, show_command);
  command.add_option("run", arguments.run, "The run's folder")->required();
  command.add_option("--step", arguments.step, "The step to look at (default: the first)");
  command.add_option("--rank", arguments.rank, "The rank to look at (default: the first)");
  CLI::Option* calls = command.add_flag("--calls", arguments.calls, "List the step's calls");
  add_list(command, "--match", arguments.match, "PATTERN",
           "List only calls that match this pattern");
  CLI::Option* call =
      command.add_option("--call", arguments.call, "One call in detail, by its number in --calls")
          ->excludes(calls);
  CLI::Option* tensor =
      command
          .add_option("--tensor", arguments.tensor, "One tensor in detail, by the number after %")
          ->excludes(calls, call);
  add_outputs(command, arguments.outputs);
  command.get_option("--json")->excludes(tensor);
}

void add_export(CLI::App& app, int& code) {
  CLI::App& command = *app.add_subcommand("export", "Write a run in another tool's format");
  auto& arguments = run_when_parsed(command, code, export_command);
  command.add_option("run", arguments.run, "The run's folder")->required();
  command.add_option("--format", arguments.format, "The format")
      ->required()
      ->check(CLI::IsMember({"msprobe"}, CLI::ignore_case));
  add_value(command, "-o,--output", arguments.output, "DIR",
            "The folder to write into (default: the run's)");
  add_steps_and_ranks(command, arguments.steps, arguments.ranks);
}

}  // namespace numprobe
