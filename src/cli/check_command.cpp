#include "cli/check_command.h"

#include <sys/auxv.h>

#include "check/sensitivity.h"
#include "cli/commands.h"
#include "cli/judging.h"
#include "msprobe/dump/cases.h"

namespace numprobe {

std::string python_beside_program() {
  std::error_code error;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const std::filesystem::path called = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  // A link to the program may lie in the environment, and the program elsewhere.
  for (const auto& program : {called, std::filesystem::read_symlink("/proc/self/exe", error)}) {
    if (std::filesystem::exists(program.parent_path() / "python3", error))
      return std::filesystem::absolute(program.parent_path() / "python3");
  }
  return "python3";
}

CLI::App* add_check(CLI::App& app, CheckArguments& arguments) {
  CLI::App* command = app.add_subcommand(
      "check", "Run the calls of a run again, and hold them against a more exact reference");
  CheckOptions& options = arguments.options;
  const auto add_list = [&](const char* name, std::vector<std::string>& list, const char* type,
                            const char* help) {
    return command->add_option(name, list, help)->type_name(type)->allow_extra_args(false);
  };
  command->add_option("run", arguments.run, "The run's folder, or a dump of msprobe's")->required();
  add_list("--device", options.devices, "LIST",
           "Such as cuda:0,cuda:1 (default: the accelerator, or the CPU)")
      ->delimiter(',');
  command->add_option("--workers", options.workers, "Processes (default: one for each device)")
      ->check(CLI::PositiveNumber);
  add_steps_and_ranks(*command, arguments);
  add_list("--include", options.include, "PATTERN",
           "Only matching modules and operators; may repeat");
  add_list("--exclude", options.exclude, "PATTERN",
           "Not matching modules and operators; may repeat");
  add_list("--import", options.imports, "MODULE",
           "A module or a .py file that registers operators or references; may repeat");
  command->add_option("--seed", options.seed, "For the inputs that are made (0)")
      ->check(CLI::NonNegativeNumber);
  command
      ->add_option("--timeout", options.timeout,
                   "Seconds after which a call counts as hanging (300)")
      ->check(CLI::PositiveNumber);
  command
      ->add_option("-o,--output", options.output,
                   "For the journal and the scripts (default: RUN/check)")
      ->type_name("DIR");
  command->add_flag("--resume", options.resume,
                    "Go on from the journal of a check that was interrupted");
  command->add_option("--python", options.python, "The interpreter that has the framework")
      ->default_val(python_beside_program());
  add_outputs(*command, arguments.outputs);
  command->footer(
      "Exits with 0 if all that was checked passes, 1 on a finding, 2 if it cannot tell.");
  return command;
}

CLI::App* add_sensitivity(CLI::App& app, SensitivityArguments& arguments) {
  CLI::App* command =
      app.add_subcommand("sensitivity", "Rank the calls of a run that was recorded with --perturb");
  command->add_option("run", arguments.run, "The run's folder")->required();
  add_steps(*command, arguments.steps);
  command
      ->add_option("--warmup", arguments.warmup,
                   "Learn each place's threshold from the first N steps")
      ->type_name("N")
      ->check(CLI::NonNegativeNumber);
  add_outputs(*command, arguments.outputs);
  command->footer(
      "Exits with 0 if no call is past its threshold, 1 if one is, 2 if it cannot tell.");
  return command;
}

int check_command(CheckArguments arguments) {
  return judge(arguments.outputs, to_string(CheckVerdict::kInconclusive), [&](Progress progress) {
    arguments.options.steps = NumberSet::parse(arguments.steps, "--steps");
    arguments.options.ranks = NumberSet::parse(arguments.ranks, "--ranks");
    arguments.options.progress = std::move(progress);
    return check_run(msprobe::cases(), arguments.run, arguments.options);
  });
}

int sensitivity_command(const SensitivityArguments& arguments) {
  return judge(arguments.outputs, to_string(SensitivityVerdict::kInconclusive),
               [&](const Progress& progress) {
                 return rank_sensitivity(arguments.run,
                                         NumberSet::parse(arguments.steps, "--steps"),
                                         arguments.warmup, progress);
               });
}

}  // namespace numprobe
