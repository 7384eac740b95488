// `numprobe monitor` and `numprobe config`.
#include <fmt/format.h>

#include <thread>

#include "cli/child_process.h"
#include "cli/commands.h"
#include "cli/judging.h"
#include "cli/options.h"
#include "monitor/control.h"
#include "monitor/tables.h"
#include "settings/differences.h"
#include "settings/pack.h"

namespace numprobe {
namespace {

struct MonitorArguments : CommonArguments {
  std::optional<std::string> csv;
  std::optional<std::string> tensorboard;
  int64_t record = 0;
  bool follows = false;
  bool pauses = false;
  bool resumes = false;
};

int control_monitor(const MonitorArguments& arguments) {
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
  HealthCheck check(arguments.run, arguments.chosen_steps(), arguments.chosen_ranks());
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
  if (arguments.pauses || arguments.resumes || arguments.record > 0)
    return control_monitor(arguments);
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

int pack_command(const ConfigArguments& arguments) {
  return pack_configuration(arguments.python, arguments.output, arguments.files);
}

int config_compare_command(const ConfigArguments& arguments) {
  return judge(arguments.outputs, to_string(Verdict::kIncomparable), [&](const Progress&) {
    return AnyComparison{compare_configurations(arguments.files[0], arguments.files[1])};
  });
}

}  // namespace

void add_monitor(CLI::App& app, int& code) {
  CLI::App& command =
      *app.add_subcommand("monitor", "List the alerts of a monitored training, also while it runs");
  auto& arguments = run_when_parsed(command, code, monitor_command);
  command.add_option("run", arguments.run, "The folder that numprobe.monitor writes")->required();
  add_steps_and_ranks(command, arguments.steps, arguments.ranks);
  add_outputs(command, arguments.outputs);
  add_value(command, "--csv", arguments.csv, "FILE", "Write a row for every tensor to FILE");
  add_value(command, "--tensorboard", arguments.tensorboard, "DIR",
            "Write TensorBoard's event files into DIR");
  command.add_flag("-f,--follow", arguments.follows,
                   "Go on, and print each alert, until the training ends");
  CLI::Option* pause =
      command.add_flag("--pause", arguments.pauses, "Have the running training stop monitoring");
  CLI::Option* resume =
      command.add_flag("--resume", arguments.resumes, "Have it monitor again")->excludes(pause);
  add_value(command, "--record", arguments.record, "N",
            "Have it record the operators of its next N steps")
      ->check(CLI::Range(1, 1'000'000))
      ->excludes(pause, resume);
  command.footer("Exits with 0 if there is no alert, 1 if there is, 2 if it cannot tell.");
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
  CLI::App& config = *app.add_subcommand("config", "Find out whether two jobs are set up alike");
  config.require_subcommand(1);
  CLI::App& pack = *config.add_subcommand(
      "pack", "Pack this machine's settings, and those in scripts and YAML files");
  auto& packed = run_when_parsed(pack, code, pack_command);
  pack.add_option("files", packed.files,
                  "Shell scripts, which are not run, and YAML or JSON files");
  add_value(pack, "-o,--output", packed.output, "FILE", "The zip file to write")->required();
  add_python(pack, packed.python, "The interpreter whose packages count");

  CLI::App& compare = *config.add_subcommand("compare", "List the settings that differ");
  auto& compared = run_when_parsed(compare, code, config_compare_command);
  compare
      .add_option("both", compared.files, "Golden and target: packs, runs, scripts or YAML files")
      ->expected(2)
      ->required();
  add_outputs(compare, compared.outputs);
  compare.footer("Exits with 0 if they are the same, 1 if they differ, 2 if it cannot tell.");
}

}  // namespace numprobe
