// `numprobe msprobe`: msprobe's command line, in the spellings of 26.x and 8.x.
#include <CLI/CLI.hpp>

#include <algorithm>
#include <array>

#include "base/json_option.h"
#include "cli/child_process.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/output.h"
#include "cli/progress_bar.h"
#include "msprobe/commands/commands.h"

namespace numprobe {
namespace {

// CLI11 takes only one letter after a single dash.
constexpr std::array<std::pair<std::string_view, std::string_view>, 25> kLongForms{{
    {"-vc", "--verl-compare"},
    {"-vv", "--verl-verify"},
    {"-sc", "--slime-compare"},
    {"-api_info", "--api_info_file"},
    {"-csv_path", "--result_csv_path"},
    {"-save_error_data", "--save_error_data"},
    {"-npu", "--npu_csv_path"},
    {"-gpu", "--gpu_csv_path"},
    {"-tp", "--target_path"},
    {"-gp", "--golden_path"},
    {"-fm", "--fuzzy_match"},
    {"-cm", "--cell_mapping"},
    {"-am", "--api_mapping"},
    {"-dm", "--data_mapping"},
    {"-lm", "--layer_mapping"},
    {"-da", "--diff_analyze"},
    {"-hl", "--highlight"},
    {"-oc", "--overflow_check"},
    {"-fr", "--fusion_rule_file"},
    {"-qfr", "--quant_fusion_rule_file"},
    {"-cfr", "--close_fusion_rule_file"},
    {"-ofs", "--onnx_fusion_switch"},
    {"-config", "--config-path"},
    {"-tensor_log", "--is_print_compare_log"},
    {"-progress_log", "--is_print_progress_log"},
}};

std::string respelled(const std::string& word) {
  const std::string flag = word.substr(0, word.find('='));
  for (const auto& [brief, full] : kLongForms) {
    if (flag == brief) return std::string(full) + word.substr(flag.size());
  }
  return word;
}

msprobe::Console console() {
  return {[](const std::string& line) { print(printable(line) + '\n'); },
          [](const std::string& line) { print_caveats({line}); }};
}

struct Paths {
  std::string input;
  std::string output = "./output";
  std::string output_or_here = ".";  // For the commands with this default.
  std::string config;
  std::string ir;
  std::string golden;
};

void add_overflow_check(CLI::App& app, Paths& paths) {
  CLI::App* command =
      app.add_subcommand("overflow_check", "Find the first call that makes NaN or Inf")
          ->alias("nan_analyze");
  command->add_option("-i,--input_path", paths.input, "A step's folder, or a whole dump")
      ->required();
  command->add_option("-o,--output_path", paths.output, "The folder for the result (./output)");
  command->callback([&] { msprobe::check_overflow(paths.input, paths.output, console()); });
}

void add_merge_result(CLI::App& app, Paths& paths) {
  CLI::App* command = app.add_subcommand("merge_result", "Put the ranks' results side by side");
  command->add_option("-i,--input_dir", paths.input, "The folder that compare wrote")->required();
  command->add_option("-o,--output_dir", paths.output, "The folder for the result (./output)");
  command->add_option("--config-path", paths.config, "(-config) YAML with api and compare_index")
      ->required();
  command->callback(
      [&] { msprobe::merge_results(paths.input, paths.output, paths.config, console()); });
}

void add_code_mapping(CLI::App& app, Paths& paths) {
  CLI::App* command = app.add_subcommand("code_mapping", "Tie MindSpore's kernels to source lines");
  command->add_option("--ir", paths.ir, "An .ir file, or a folder of them")->required();
  command->add_option("--dump_data", paths.input, "An .npy file, a statistic.csv or a folder")
      ->required();
  command->add_option("--output", paths.output_or_here, "The folder for the result (./)");
  command->callback(
      [&] { msprobe::map_code(paths.ir, paths.input, paths.output_or_here, console()); });
}

void add_acc_check(CLI::App& app, msprobe::AccuracyRequest& request) {
  CLI::App* command =
      app.add_subcommand("acc_check", "Run a dump's APIs again, against a more exact reference")
          ->alias("multi_acc_check")
          ->alias("run_ut")
          ->alias("multi_run_ut");
  CheckOptions& options = request.options;
  command->add_option("--api_info_file", request.dump, "(-api_info) A dump.json, or a whole dump")
      ->required();
  command->add_option("-o,--out_path", request.output, "The folder for the results (./)");
  command->add_option("-d,--device", options.devices, "The numbers of the devices");
  command->add_option("-n,--num_splits", options.workers, "Processes (one for each device)")
      ->check(CLI::Range(1, 64));
  command->add_option("--config-path,--config_path", request.config,
                      "(-config) With white_list, black_list and error_data_path");
  command->add_option("--result_csv_path", request.resumed,
                      "(-csv_path) Go on with this result file");
  command->add_flag("--save_error_data", request.saves_error_data,
                    "Keep the tensors of calls that fail");
  command->add_flag("-f,--filter_api")
      ->description("Without effect: equal calls are always checked once");
  command->add_flag("-j,--jit_compile")->description("Without effect");
  command->add_option("--import", options.imports, "A module or a .py file that registers kernels")
      ->allow_extra_args(false);
  add_python(*command, options.python, "The interpreter that has the framework");
  command->callback([&request, command] {
    warn_of_unused(*command, console(), {"--filter_api"}, "equal calls are always checked once");
    warn_of_unused(*command, console(), {"--jit_compile"},
                   "set an NPU's compile mode in a file that --import names");
    ProgressBar bar;
    request.options.progress = bar.callback();
    msprobe::check_accuracy(request, console());
  });
}

void add_precision_compare(CLI::App& app, Paths& paths) {
  CLI::App* command = app.add_subcommand("api_precision_compare",
                                         "Hold the details of two acc_checks against each other");
  command->add_option("--npu_csv_path", paths.input, "(-npu) The details file to judge")
      ->required();
  command->add_option("--gpu_csv_path", paths.golden, "(-gpu) The one to trust")->required();
  command->add_option("-o,--out_path", paths.output_or_here, "The folder for the results (./)");
  command->callback([&] {
    msprobe::compare_precision(paths.input, paths.golden, paths.output_or_here, console());
  });
}

struct ConfigFlags {
  std::vector<std::string> packed;
  std::vector<std::string> compared;
  std::vector<std::string> logs;
  std::string output;
  std::string python;
};

// The logs hold Python's literals, so Python reads them. Returns the exit code.
int compare_logs(const std::string& flag, const ConfigFlags& flags) {
  if (flags.logs.size() != 2) {
    throw Error(flag +
                " needs two files. For --verl-verify the first lists the values wanted: numprobe "
                "has no list of its own.");
  }
  const int status = run_child({flags.python, "-m", "numprobe.msprobe.training_logs", flag,
                                flags.logs[0], flags.logs[1], flags.output},
                               {});
  return status == 0 ? kNothingFound : kCannotTell;
}

void add_config_check(CLI::App& app, ConfigFlags& flags, int& code) {
  CLI::App* command = app.add_subcommand(
      "config_check", "Pack a configuration, or compare two packs or checkpoints");
  CLI::Option* dump =
      command->add_option("-d,--dump", flags.packed, "Pack, with these scripts and YAML files")
          ->expected(0, -1);
  CLI::Option* compare =
      command->add_option("-c,--compare", flags.compared, "The golden one, then the target")
          ->expected(2)
          ->excludes(dump);
  command->add_option("-o,--output", flags.output, "The file or folder for the result");
  const auto add_for_logs = [&](const char* name, const char* help) {
    return command->add_option(name, flags.logs, help)->expected(1, 2)->excludes(dump, compare);
  };
  const std::array for_logs{
      add_for_logs("--verl-compare", "(-vc) Two logs of verl's: the target, then the golden one"),
      add_for_logs("--verl-verify", "(-vv) A YAML file of the values wanted, then a log of verl's"),
      add_for_logs("--slime-compare", "(-sc) Two logs of slime's or Megatron's")};
  for_logs[0]->excludes(for_logs[1], for_logs[2]);
  for_logs[1]->excludes(for_logs[2]);
  add_python(*command, flags.python, "An interpreter that has numprobe");
  command->callback([&flags, &code, dump, for_logs] {
    for (const CLI::Option* option : for_logs) {
      if (option->count() == 0) continue;
      code = compare_logs(option->get_name(), flags);
      return;
    }
    if (dump->count() > 0) {
      std::erase(flags.packed, "");
      code = pack_configuration(flags.python,
                                flags.output.empty() ? "config_check_pack.zip" : flags.output,
                                flags.packed);
      return;
    }
    if (flags.compared.empty()) throw Error("config_check needs --dump or --compare.");
    msprobe::check_config(flags.compared[0], flags.compared[1], flags.output, console());
  });
}

// 8.x names the dumps in a JSON file.
void read_graph_input(const std::filesystem::path& path, msprobe::GraphRequest& request) {
  read_json_file(path, "the file", [&](std::string_view key, const Option& option) {
    if (key == "npu_path" || key == "bench_path") {
      (key == "npu_path" ? request.target : request.golden) = option.text();
    } else if (!option.is_off()) {
      console().warn(fmt::format("The key '{}' has no effect.", key));
    }
  });
}

void add_graph_visualize(CLI::App& app, msprobe::GraphRequest& request, Paths& paths) {
  CLI::App* command =
      app.add_subcommand("graph_visualize", "Write a web page of one dump, or of two compared")
          ->alias("graph");
  command->add_option("--target_path", request.target, "(-tp) The dump");
  command->add_option("--golden_path", request.golden, "(-gp) The dump to hold it against");
  command->add_option("-i,--input_path", paths.input, "8.x: JSON with npu_path and bench_path");
  command->add_option("-o,--output_path", request.output, "The folder for the page (./output)");
  command->add_flag("--overflow_check", request.checks_overflow,
                    "(-oc) For one dump: show where NaN or Inf is born");
  command->add_option("--file_type");
  for (const char* name : {"--rank_size", "--tp", "--pp", "--vpp", "--order"}) {
    command->add_option(name)->expected(1, 2);
  }
  command->add_option("--layer_mapping")->expected(0, 1);
  for (const char* name :
       {"-f,--fuzzy_match", "--is_print_compare_log", "--is_print_progress_log"}) {
    command->add_flag(name);
  }
  command->callback([&request, &paths, command] {
    warn_of_unused(*command, console(), {"--file_type"}, "the result is a web page");
    warn_of_unused(
        *command, console(),
        {"--rank_size", "--tp", "--pp", "--vpp", "--order", "--layer_mapping", "--fuzzy_match"},
        "calls pair by their structure and their values");
    warn_of_unused(*command, console(), {"--is_print_compare_log", "--is_print_progress_log"},
                   "there is no such log");
    if (!paths.input.empty()) read_graph_input(paths.input, request);
    if (request.target.empty())
      throw Error("graph_visualize needs a dump: -tp, or npu_path in -i.");
    msprobe::draw_graph(request, console());
  });
}

}  // namespace

int msprobe_command(std::vector<std::string> words) {
  CLI::App app("msprobe's commands, with its flags and its files.", "numprobe msprobe");
  app.require_subcommand(0, 1);
  app.set_version_flag("-V,--version", "numprobe " NUMPROBE_VERSION ", in place of msprobe");
  app.add_option("-f,--framework", "As in 8.x, whose files it selects")
      ->check(CLI::IsMember({"pytorch", "mindspore"}));
  int code = kNothingFound;
  Paths paths;
  msprobe::AccuracyRequest accuracy;
  ConfigFlags config;
  msprobe::GraphRequest graph;
  add_msprobe_compare(app, console());
  add_overflow_check(app, paths);
  add_merge_result(app, paths);
  add_code_mapping(app, paths);
  add_acc_check(app, accuracy);
  add_precision_compare(app, paths);
  add_config_check(app, config, code);
  add_graph_visualize(app, graph, paths);
  add_msprobe_tools(app, console(), code);
  std::ranges::transform(words, words.begin(), respelled);
  std::ranges::reverse(words);
  try {
    app.parse(words);
    if (app.get_subcommands().empty()) throw CLI::RequiredError::Subcommand(1);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kNothingFound : kCannotTell;
  }
  return code;
}

}  // namespace numprobe
