#include <mimalloc.h>
#include <CLI/CLI.hpp>

#include <cstdio>
#include <exception>

#include "base/text.h"
#include "cli/check_command.h"
#include "cli/commands.h"
#include "cli/judging.h"
#include "cli/monitor_command.h"
#include "kernels/summary_blocks.h"

namespace numprobe {
namespace {

CLI::App* add_compare(CLI::App& app, CompareArguments& arguments) {
  CLI::App* command = app.add_subcommand(
      "compare", "Say whether two runs differ by more than rounding, and name the culprit");
  command->add_option("golden", arguments.golden, "The run or the checkpoint to trust")->required();
  command->add_option(
      "target", arguments.target,
      "The run to judge; without it, the golden run's ranks are held against each other");
  add_steps_and_ranks(*command, arguments);
  CLI::Option* noise =
      command
          ->add_option("--noise", arguments.noise,
                       "A second golden run: what differs between the two is noise")
          ->type_name("RUN");
  command->add_flag("--exact", arguments.exact, "Demand equal bits")->excludes(noise);
  command
      ->add_option("--mapping", arguments.mapping,
                   "YAML that maps the target's module paths to the golden run's")
      ->type_name("FILE");
  command->add_flag("--calls", arguments.calls, "Also list every pair of tensors with its errors");
  add_outputs(*command, arguments.outputs);
  command
      ->add_option("--reproduce", arguments.reproduce,
                   "Write a script into DIR that runs the culprit alone")
      ->type_name("DIR");
  command
      ->add_option("--python", arguments.python,
                   "For --reproduce: the interpreter that has the framework")
      ->default_val(python_beside_program());
  command->add_option("--csv", arguments.csv, "Write a row for every pair of tensors to FILE")
      ->type_name("FILE");
  command->add_option("--xlsx", arguments.xlsx, "The same as an Excel workbook")->type_name("FILE");
  command->footer("Exits with 0 if identical or equivalent, 1 if diverged, 2 if it cannot tell.");
  return command;
}

CLI::App* add_nan(CLI::App& app, NanArguments& arguments) {
  CLI::App* command = app.add_subcommand("nan", "Find where the first harmful NaN or Inf was born");
  command->add_option("run", arguments.run, "The run's folder")->required();
  add_steps(*command, arguments.steps);
  add_outputs(*command, arguments.outputs);
  command->footer("Exits with 0 if there is none, 1 if one is found, 2 if it cannot tell.");
  return command;
}

CLI::App* add_show(CLI::App& app, ShowArguments& arguments) {
  CLI::App* command = app.add_subcommand("show", "Show what a run holds");
  command->add_option("run", arguments.run, "The run's folder")->required();
  command->add_option("--step", arguments.step, "The step to look at (default: the first)");
  command->add_option("--rank", arguments.rank, "The rank to look at (default: the first)");
  CLI::Option* calls = command->add_flag("--calls", arguments.calls, "List the step's calls");
  command->add_option("--match", arguments.match, "List only calls that match this pattern")
      ->type_name("PATTERN")
      ->allow_extra_args(false);
  CLI::Option* call =
      command->add_option("--call", arguments.call, "One call in detail, by its number in --calls")
          ->excludes(calls);
  CLI::Option* tensor =
      command
          ->add_option("--tensor", arguments.tensor, "One tensor in detail, by the number after %")
          ->excludes(calls, call);
  add_outputs(*command, arguments.outputs);
  command->get_option("--json")->excludes(tensor);
  return command;
}

CLI::App* add_map(CLI::App& app, MapArguments& arguments) {
  CLI::App* command =
      app.add_subcommand("map", "Tie each kernel that MindSpore dumped to its source line");
  command->add_option("dump", arguments.dump, "The dump's folder")->required();
  command
      ->add_option(
          "--ir", arguments.ir,
          "An .ir file or a folder of them, if the dump has none; a copy is kept with the dump")
      ->type_name("PATH")
      ->allow_extra_args(false);
  command->add_option("--json", arguments.json, kJsonHelp)->type_name("FILE");
  return command;
}

CLI::App* add_export(CLI::App& app, ExportArguments& arguments) {
  CLI::App* command = app.add_subcommand("export", "Write a run in another tool's format");
  command->add_option("run", arguments.run, "The run's folder")->required();
  command->add_option("--format", arguments.format, "The format")
      ->required()
      ->check(CLI::IsMember({"msprobe"}, CLI::ignore_case));
  command
      ->add_option("-o,--output", arguments.output, "The folder to write into (default: the run's)")
      ->type_name("DIR");
  add_steps_and_ranks(*command, arguments);
  return command;
}

void add_flight_options(CLI::App& command, RunArguments& arguments) {
  command.add_option("--keep-steps", arguments.keep_steps, "Keep only the last N steps")
      ->type_name("N");
  command
      .add_option("--keep-bytes", arguments.keep_bytes,
                  "Keep only as many as fit, for each rank, in such as 10GB")
      ->type_name("SIZE");
  command.add_option("--summaries", arguments.summaries,
                     "Where a device's tensors are read: auto, operators or host");
}

CLI::App* add_run(CLI::App& app, RunArguments& arguments) {
  CLI::App* command =
      app.add_subcommand("run", "Record a script unchanged, with the processes that it starts");
  const auto add_list = [&](const char* name, std::vector<std::string>& list, const char* type,
                            const char* help) {
    return command->add_option(name, list, help)->type_name(type)->allow_extra_args(false);
  };
  command->add_option("-o,--output", arguments.output, "The folder to record into")
      ->type_name("DIR");
  command->add_option("--level", arguments.level,
                      "operator (default), module, structure or kernel");
  add_steps_and_ranks(*command, arguments);
  add_list("--include", arguments.include, "PATTERN",
           "Only matching modules and operators; may repeat");
  add_list("--exclude", arguments.exclude, "PATTERN",
           "Not matching modules and operators; may repeat");
  add_list("--between", arguments.between, "FIRST LAST", "Only from one call to another")
      ->expected(2);
  add_list("--phases", arguments.phases, "LIST", "Any of forward,backward,optimizer")
      ->delimiter(',');
  add_list("--directions", arguments.directions, "LIST", "Any of input,output")->delimiter(',');
  add_list("--tensors", arguments.tensors, "[PATTERN]",
           "Keep whole tensors: all, or those of matching calls")
      ->expected(0, 1)
      ->default_str("*")
      ->take_all();
  command
      ->add_option("--keep-nonfinite", arguments.keep_nonfinite,
                   "Keep the tensors of the first N calls that make NaN or Inf")
      ->type_name("N");
  command
      ->add_option("--keep-differing", arguments.keep_differing,
                   "Keep the tensors of the first N calls whose bits differ from --baseline")
      ->type_name("N");
  add_flight_options(*command, arguments);
  command->add_option("--baseline", arguments.baseline, "The earlier run for --keep-differing")
      ->type_name("RUN");
  add_list("--sharding", arguments.sharding, "PATTERN=DIM",
           "Declare how a parameter or a module's side is split over the ranks");
  add_list("--kernel", arguments.kernel, "KEY=VALUE", "A setting of level kernel; may repeat");
  command
      ->add_option(
          "--perturb", arguments.perturb,
          "Run each chosen operator again with: precision, noise, bit, swap, repeat or cpu")
      ->type_name("KIND");
  command->add_flag("--fix", arguments.fix, "Go on with the result of --perturb precision or cpu");
  command->add_flag("--reread", arguments.reread,
                    "Read every input again, to notice writes that bypass the framework");
  command->add_flag("--from-start", arguments.from_start,
                    "Begin when the framework is imported, not at the first call of a module");
  command->add_flag("--overwrite", arguments.overwrite, "Replace a run that is in DIR already");
  const std::vector<CLI::Option*> own_options = command->get_options();
  CLI::Option* as_msprobe = command->add_flag("--as-msprobe", arguments.as_msprobe,
                                              "Stand in for msprobe in a script that imports it; "
                                              "its config.json says what is recorded, and where");
  for (CLI::Option* option : own_options) {
    if (option != command->get_help_ptr()) as_msprobe->excludes(option);
  }
  command->add_option("command", arguments.command, "The command, after --")->required();
  command->footer("Example: numprobe run -o runs/gpu --steps 0-2 -- python train.py");
  return command;
}

int dispatch(int argc, char** argv) {
  if (argc > 1 && argv[1] == std::string_view("msprobe")) {
    return msprobe_command({argv + 2, argv + argc});
  }
  CLI::App app("numprobe finds the operator where two runs of a model diverge.", "numprobe");
  app.set_version_flag("--version",
                       std::string("numprobe " NUMPROBE_VERSION " (") + simd_target() + ")");
  app.require_subcommand(0, 1);
  RunArguments run;
  CompareArguments compare;
  NanArguments nan;
  ShowArguments show;
  MapArguments map;
  CheckArguments check;
  SensitivityArguments sensitivity;
  ExportArguments exported;
  const CLI::App* runs = add_run(app, run);
  const CLI::App* compares = add_compare(app, compare);
  const CLI::App* searches = add_nan(app, nan);
  const CLI::App* checks = add_check(app, check);
  const CLI::App* ranks = add_sensitivity(app, sensitivity);
  int code = kCannotTell;
  add_monitor(app, code);
  add_config(app, code);
  const CLI::App* shows = add_show(app, show);
  const CLI::App* maps = add_map(app, map);
  const CLI::App* exports = add_export(app, exported);
  app.add_subcommand("msprobe", "Run msprobe's commands, with its flags and its files");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kNothingFound : kCannotTell;
  }
  if (runs->parsed()) return run_command(run);
  if (compares->parsed()) return compare_command(compare);
  if (searches->parsed()) return nan_command(nan);
  if (checks->parsed()) return check_command(check);
  if (ranks->parsed()) return sensitivity_command(sensitivity);
  if (shows->parsed()) return show_command(show);
  if (exports->parsed()) return export_command(exported);
  if (maps->parsed()) return map_command(map);
  if (app.get_subcommands().empty()) std::fputs(app.help().c_str(), stderr);
  return code;
}

}  // namespace
}  // namespace numprobe

int main(int argc, char** argv) {
// A step of a million calls takes GBs, and faulting those in by 4 kB is half of its time.
#ifndef __SANITIZE_ADDRESS__
  mi_option_enable(mi_option_large_os_pages);
#endif
  try {
    return numprobe::dispatch(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "numprobe: %s\n", numprobe::printable(error.what()).c_str());
    return numprobe::kCannotTell;
  }
}
