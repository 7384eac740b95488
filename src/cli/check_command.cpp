// The commands that look for a bad operator without a golden run.
#include "check/check.h"
#include "check/sensitivity.h"
#include "cli/commands.h"
#include "cli/judging.h"
#include "cli/options.h"
#include "msprobe/dump/cases.h"

namespace numprobe {
namespace {

struct CheckArguments : CommonArguments {
  CheckOptions options;
};

struct SensitivityArguments : CommonArguments {
  int64_t warmup = 0;
};

int check_command(const CheckArguments& arguments) {
  CheckOptions options = arguments.options;
  return judge(arguments.outputs, to_string(CheckVerdict::kInconclusive), [&](Progress progress) {
    options.steps = arguments.chosen_steps();
    options.ranks = arguments.chosen_ranks();
    options.progress = std::move(progress);
    return check_run(msprobe::cases(), arguments.run, options);
  });
}

int sensitivity_command(const SensitivityArguments& arguments) {
  return judge(arguments.outputs, to_string(SensitivityVerdict::kInconclusive),
               [&](const Progress& progress) {
                 return rank_sensitivity(arguments.run, arguments.chosen_steps(), arguments.warmup,
                                         progress);
               });
}

}  // namespace

void add_check(CLI::App& app, int& code) {
  CLI::App& command = *app.add_subcommand(
      "check", "Run the calls of a run again, and hold them against a more exact reference");
  auto& arguments = run_when_parsed(command, code, check_command);
  CheckOptions& options = arguments.options;
  command.add_option("run", arguments.run, "The run's folder, or a dump of msprobe's")->required();
  add_list(command, "--device", options.devices, "LIST",
           "Such as cuda:0,cuda:1 (default: the accelerator, or the CPU)")
      ->delimiter(',');
  command.add_option("--workers", options.workers, "Processes (default: one for each device)")
      ->check(CLI::PositiveNumber);
  add_steps_and_ranks(command, arguments.steps, arguments.ranks);
  add_patterns(command, options.include, options.exclude);
  add_list(command, "--import", options.imports, "MODULE",
           "A module or a .py file that registers operators or references; may repeat");
  command.add_option("--seed", options.seed, "For the inputs that are made (0)")
      ->check(CLI::NonNegativeNumber);
  command
      .add_option("--timeout", options.timeout,
                  "Seconds after which a call counts as hanging (300)")
      ->check(CLI::PositiveNumber);
  add_value(command, "-o,--output", options.output, "DIR",
            "For the journal and the scripts (default: RUN/check)");
  command.add_flag("--resume", options.resume,
                   "Go on from the journal of a check that was interrupted");
  add_python(command, options.python, "The interpreter that has the framework");
  add_outputs(command, arguments.outputs);
  command.footer(
      "Exits with 0 if all that was checked passes, 1 on a finding, 2 if it cannot tell.");
}

void add_sensitivity(CLI::App& app, int& code) {
  CLI::App& command = *app.add_subcommand(
      "sensitivity", "Rank the calls of a run that was recorded with --perturb");
  auto& arguments = run_when_parsed(command, code, sensitivity_command);
  command.add_option("run", arguments.run, "The run's folder")->required();
  add_steps(command, arguments.steps);
  add_value(command, "--warmup", arguments.warmup, "N",
            "Learn each place's threshold from the first N steps")
      ->check(CLI::NonNegativeNumber);
  add_outputs(command, arguments.outputs);
  command.footer(
      "Exits with 0 if no call is past its threshold, 1 if one is, 2 if it cannot tell.");
}

}  // namespace numprobe
