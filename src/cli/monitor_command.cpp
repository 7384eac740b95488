#include "cli/monitor_command.h"

#include <fmt/core.h>

#include <thread>

#include "cli/check_command.h"
#include "cli/child_process.h"
#include "cli/commands.h"
#include "cli/judging.h"
#include "monitor/control.h"
#include "monitor/tables.h"
#include "settings/differences.h"
#include "settings/pack.h"

namespace numprobe {
namespace {

struct MonitorArguments {
  std::string run;
  std::string steps;
  std::string ranks;
  Outputs outputs;
  std::optional<std::string> csv;
  std::optional<std::string> tensorboard;
  int64_t record = 0;
  bool follows = false;
  bool pauses = false;
  bool resumes = false;
};

int steer(const MonitorArguments& arguments) {
  const Run run(arguments.run);
  MonitorOptions::of(run);
  if (!run.first().is_being_written())
    throw Error(arguments.run + " is not being written any more.");
  const MonitorControl control(run.first().path().parent_path());
  if (arguments.record == 0) {
    control.set_paused(arguments.pauses);
    print(arguments.pauses ? "Monitoring pauses when this step ends.\n"
                           : "Monitoring goes on when this step ends.\n");
  } else {
    control.ask_to_record_next(arguments.record);
    print(fmt::format("The next {} will be recorded in a folder of {}.\n",
                      counted(arguments.record, "step"), printable(arguments.run)));
  }
  return kNothingFound;
}

Health read_health(const MonitorArguments& arguments, const Progress& progress, PageParts& parts) {
  HealthCheck check(arguments.run, NumberSet::parse(arguments.steps, "--steps"),
                    NumberSet::parse(arguments.ranks, "--ranks"));
  std::optional<MonitorSheet> sheet;
  std::optional<EventFiles> events;
  if (arguments.csv) sheet.emplace(*arguments.csv, check.options().distribution);
  if (arguments.tensorboard) events.emplace(*arguments.tensorboard, check.options().distribution);
  check.listen([&](const Observations& step) {
    if (sheet) sheet->add(step);
    if (events) events->add(step);
    if (arguments.outputs.html) parts.add_monitored(step);
  });
  while (arguments.follows && check.is_being_written()) {
    const std::string lines = alert_lines(check.read_on(true, {}));
    std::fputs(lines.c_str(), arguments.outputs.json == "-" ? stderr : stdout);
    std::fflush(stdout);
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
  }
  check.read_on(check.is_being_written(), progress);
  return check.result();
}

int monitor_command(const MonitorArguments& arguments) {
  if (arguments.pauses || arguments.resumes || arguments.record > 0) return steer(arguments);
  PageParts parts;
  return judge(
      arguments.outputs, to_string(HealthVerdict::kInconclusive),
      [&](const Progress& progress) { return read_health(arguments, progress, parts); }, parts);
}

struct ConfigArguments {
  std::vector<std::string> files;
  std::string output;
  std::string python;
  Outputs outputs;
};

}  // namespace

void add_monitor(CLI::App& app, int& code) {
  const auto arguments = std::make_shared<MonitorArguments>();
  CLI::App* command =
      app.add_subcommand("monitor", "List the alerts of a monitored training, also while it runs");
  command->add_option("run", arguments->run, "The folder that numprobe.monitor writes")->required();
  add_steps_and_ranks(*command, *arguments);
  add_outputs(*command, arguments->outputs);
  command->add_option("--csv", arguments->csv, "Write a row for every tensor to FILE")
      ->type_name("FILE");
  command
      ->add_option("--tensorboard", arguments->tensorboard,
                   "Write TensorBoard's event files into DIR")
      ->type_name("DIR");
  command->add_flag("-f,--follow", arguments->follows,
                    "Go on, and print each alert, until the training ends");
  CLI::Option* pause =
      command->add_flag("--pause", arguments->pauses, "Have the running training stop monitoring");
  CLI::Option* resume =
      command->add_flag("--resume", arguments->resumes, "Have it monitor again")->excludes(pause);
  command
      ->add_option("--record", arguments->record,
                   "Have it record the operators of its next N steps")
      ->type_name("N")
      ->check(CLI::Range(1, 1'000'000))
      ->excludes(pause, resume);
  command->footer("Exits with 0 if there is no alert, 1 if there is, 2 if it cannot tell.");
  command->callback([arguments, &code] { code = monitor_command(*arguments); });
}

int pack_configuration(const std::string& python, const std::string& output,
                       const std::vector<std::string>& files) {
  static_members({files.begin(), files.end()});  // A bad file is refused before Python starts.
  std::vector<std::string> words{
      python, "-c",
      "import sys, numprobe; numprobe.pack_configuration(sys.argv[1], files=sys.argv[2:])", output};
  words.insert(words.end(), files.begin(), files.end());
  if (run_child(words, {}) != 0) return kCannotTell;
  print(fmt::format("Wrote {}\n", printable(output)));
  return kNothingFound;
}

void add_config(CLI::App& app, int& code) {
  const auto arguments = std::make_shared<ConfigArguments>();
  CLI::App* config = app.add_subcommand("config", "Find out whether two jobs are set up alike")
                         ->require_subcommand(1);
  CLI::App* pack = config->add_subcommand(
      "pack", "Pack this machine's settings, and those in scripts and YAML files");
  pack->add_option("files", arguments->files,
                   "Shell scripts, which are not run, and YAML or JSON files");
  pack->add_option("-o,--output", arguments->output, "The zip file to write")
      ->type_name("FILE")
      ->required();
  pack->add_option("--python", arguments->python, "The interpreter whose packages count")
      ->default_val(python_beside_program());
  pack->callback([arguments, &code] {
    code = pack_configuration(arguments->python, arguments->output, arguments->files);
  });
  CLI::App* compare = config->add_subcommand("compare", "List the settings that differ");
  compare
      ->add_option("both", arguments->files,
                   "Golden and target: packs, runs, scripts or YAML files")
      ->expected(2)
      ->required();
  add_outputs(*compare, arguments->outputs);
  compare->footer("Exits with 0 if they are the same, 1 if they differ, 2 if it cannot tell.");
  compare->callback([arguments, &code] {
    code = judge(arguments->outputs, to_string(Verdict::kIncomparable), [&](const Progress&) {
      return AnyComparison{compare_configurations(arguments->files[0], arguments->files[1])};
    });
  });
}

}  // namespace numprobe
