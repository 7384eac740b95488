// `numprobe msprobe`: msprobe's command line, in the spellings of 26.x and 8.x.
#include <CLI/CLI.hpp>

#include <algorithm>
#include <array>

#include "base/json_option.h"
#include "cli/check_command.h"
#include "cli/commands.h"
#include "cli/monitor_command.h"
#include "cli/msprobe_compare.h"
#include "cli/output.h"
#include "cli/progress_bar.h"

namespace numprobe {
namespace {

// CLI11 takes only one letter after a single dash.
constexpr std::array<std::pair<std::string_view, std::string_view>, 22> kLongForms{{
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

struct Paths {
  std::string input;
  std::string output = "./output";
  std::string config;
  std::string ir;
  std::string golden;
};

CLI::App* add_overflow_check(CLI::App& app, Paths& paths) {
  CLI::App* command =
      app.add_subcommand("overflow_check", "Find the first call that makes NaN or Inf")
          ->alias("nan_analyze");
  command->add_option("-i,--input_path", paths.input, "A step's folder, or a whole dump")
      ->required();
  command->add_option("-o,--output_path", paths.output, "The folder for the result (./output)");
  return command;
}

CLI::App* add_merge_result(CLI::App& app, Paths& paths) {
  CLI::App* command = app.add_subcommand("merge_result", "Put the ranks' results side by side");
  command->add_option("-i,--input_dir", paths.input, "The folder that compare wrote")->required();
  command->add_option("-o,--output_dir", paths.output, "The folder for the result (./output)");
  command->add_option("--config-path", paths.config, "(-config) YAML with api and compare_index")
      ->required();
  return command;
}

CLI::App* add_code_mapping(CLI::App& app, Paths& paths) {
  CLI::App* command = app.add_subcommand("code_mapping", "Tie MindSpore's kernels to source lines");
  command->add_option("--ir", paths.ir, "An .ir file, or a folder of them")->required();
  command->add_option("--dump_data", paths.input, "An .npy file, a statistic.csv or a folder")
      ->required();
  command->add_option("--output", paths.output, "The folder for the result (./)");
  return command;
}

CLI::App* add_acc_check(CLI::App& app, msprobe::AccuracyRequest& request) {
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
  command->add_option("--python", options.python, "The interpreter that has the framework")
      ->default_val(python_beside_program());
  return command;
}

CLI::App* add_precision_compare(CLI::App& app, Paths& paths) {
  CLI::App* command = app.add_subcommand("api_precision_compare",
                                         "Hold the details of two acc_checks against each other");
  command->add_option("--npu_csv_path", paths.input, "(-npu) The details file to judge")
      ->required();
  command->add_option("--gpu_csv_path", paths.golden, "(-gpu) The one to trust")->required();
  command->add_option("-o,--out_path", paths.output, "The folder for the results (./)");
  return command;
}

struct ConfigFlags {
  std::vector<std::string> packed;
  std::vector<std::string> compared;
  std::string output;
};

CLI::App* add_config_check(CLI::App& app, ConfigFlags& flags) {
  CLI::App* command = app.add_subcommand(
      "config_check", "Pack a configuration, or compare two packs or checkpoints");
  CLI::Option* dump =
      command->add_option("-d,--dump", flags.packed, "Pack, with these scripts and YAML files")
          ->expected(0, -1);
  command->add_option("-c,--compare", flags.compared, "The golden one, then the target")
      ->expected(2)
      ->excludes(dump);
  command->add_option("-o,--output", flags.output, "The file or folder for the result");
  return command;
}

// 8.x names the dumps in a JSON file.
void read_graph_input(const std::filesystem::path& path, msprobe::GraphRequest& request) {
  const Mapping file = map_input(path);
  try {
    const rapidjson::Document document = parse_json(text_of(file));
    for (const auto& [key, option] : Option("the file", document).members()) {
      if (key == "npu_path") request.target = option.text();
      if (key == "bench_path") request.golden = option.text();
    }
  } catch (const Error& cause) {
    throw Error(path.string() + ": " + cause.what());
  }
}

CLI::App* add_graph_visualize(CLI::App& app, msprobe::GraphRequest& request, Paths& paths) {
  CLI::App* command =
      app.add_subcommand("graph_visualize", "Write a web page of one dump, or of two compared")
          ->alias("graph");
  command->add_option("--target_path", request.target, "(-tp) The dump");
  command->add_option("--golden_path", request.golden, "(-gp) The dump to hold it against");
  command->add_option("-i,--input_path", paths.input, "8.x: JSON with npu_path and bench_path");
  command->add_option("-o,--output_path", request.output, "The folder for the page (./output)");
  command->add_flag("--overflow_check", request.checks_overflow,
                    "(-oc) For one dump: show where NaN or Inf is born");
  // Calls pair by their structure and their values, and a page has one form.
  command->add_option("--file_type");
  for (const char* name : {"--rank_size", "--tp", "--pp", "--vpp", "--order"}) {
    command->add_option(name)->expected(1, 2);
  }
  command->add_option("--layer_mapping")->expected(0, 1);
  for (const char* name :
       {"-f,--fuzzy_match", "--is_print_compare_log", "--is_print_progress_log"}) {
    command->add_flag(name);
  }
  return command;
}

}  // namespace

int msprobe_command(std::vector<std::string> words) {
  CLI::App app("msprobe's commands, with its flags and its files.", "numprobe msprobe");
  app.require_subcommand(1);
  const CLI::Option* framework =
      app.add_option("-f,--framework", "As in 8.x, whose files it selects")
          ->check(CLI::IsMember({"pytorch", "mindspore"}));
  MsprobeCompareFlags flags;
  Paths paths;
  const CLI::App* compares = add_msprobe_compare(app, flags);
  const CLI::App* checks = add_overflow_check(app, paths);
  const CLI::App* merges = add_merge_result(app, paths);
  const CLI::App* maps = add_code_mapping(app, paths);
  msprobe::AccuracyRequest accuracy;
  const CLI::App* replays = add_acc_check(app, accuracy);
  const CLI::App* weighs = add_precision_compare(app, paths);
  ConfigFlags config;
  const CLI::App* configures = add_config_check(app, config);
  msprobe::GraphRequest graph;
  add_graph_visualize(app, graph, paths);
  std::ranges::transform(words, words.begin(), respelled);
  std::ranges::reverse(words);
  try {
    app.parse(words);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kNothingFound : kCannotTell;
  }
  const msprobe::Console console{[](const std::string& line) { print(printable(line) + '\n'); },
                                 [](const std::string& line) { print_caveats({line}); }};
  if (compares->parsed()) {
    // libzip makes a time of each member's date, and with no TZ that costs a system call.
    setenv("TZ", ":/etc/localtime", 0);
    msprobe::compare(request_from(*compares, flags, framework->count() > 0), console);
  } else if (configures->count("--dump") > 0) {
    std::erase(config.packed, "");
    return pack_configuration(python_beside_program(),
                              config.output.empty() ? "config_check_pack.zip" : config.output,
                              config.packed);
  } else if (configures->parsed()) {
    if (config.compared.empty()) throw Error("config_check needs --dump or --compare.");
    msprobe::check_config(config.compared[0], config.compared[1], config.output, console);
  } else if (checks->parsed()) {
    msprobe::check_overflow(paths.input, paths.output, console);
  } else if (replays->parsed()) {
    ProgressBar bar;
    accuracy.options.progress = bar.callback();
    msprobe::check_accuracy(accuracy, console);
  } else if (weighs->parsed()) {
    msprobe::compare_precision(paths.input, paths.golden,
                               weighs->count("-o") > 0 ? paths.output : ".", console);
  } else if (merges->parsed()) {
    msprobe::merge_results(paths.input, paths.output, paths.config, console);
  } else if (maps->parsed()) {
    msprobe::map_code(paths.ir, paths.input, maps->count("--output") > 0 ? paths.output : ".",
                      console);
  } else {
    if (!paths.input.empty()) read_graph_input(paths.input, graph);
    if (graph.target.empty()) throw Error("graph_visualize needs a dump: -tp, or npu_path in -i.");
    msprobe::draw_graph(graph, console);
  }
  return kNothingFound;
}

}  // namespace numprobe
