// `numprobe msprobe compare`.
#include <fmt/format.h>

#include <array>

#include "base/error.h"
#include "base/file.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "msprobe/dump/json_members.h"

namespace numprobe {
namespace {

struct MsprobeCompareFlags {
  std::string target;
  std::string golden;
  std::string input;
  std::string output = "./output";
  std::string mode = "auto";
  std::string steps;
  std::string ranks;
  std::string api_mapping;
  std::string cell_mapping;
  std::string data_mapping;
  std::string layer_mapping;
};

constexpr std::array<const char*, 8> kOfflineFlags{"--fusion_rule_file",
                                                   "--quant_fusion_rule_file",
                                                   "--close_fusion_rule_file",
                                                   "--onnx_fusion_switch",
                                                   "--input_data",
                                                   "--input_shape",
                                                   "--output_size",
                                                   "--dym_shape_range"};

void refuse_unsupported(const CLI::App& command, const std::string& mode) {
  constexpr std::string_view kNeedsCann = "it needs CANN. Use msprobe itself for this.";
  if (mode != "auto" && mode != "atb")
    throw Error(fmt::format("--mode {} is not supported: {}", mode, kNeedsCann));
  for (const char* name : kOfflineFlags) {
    if (command.count(name) > 0)
      throw Error(fmt::format("{} is not supported: {}", name, kNeedsCann));
  }
}

NumberSet numbers_in(const JsonNode& list) {
  std::string text(list.text);
  for (const JsonNode& item : list) text.append(text.empty() ? "" : ",").append(item.text);
  return NumberSet::parse(text, list.key);
}

// 8.x takes the paths from a file.
void read_input_file(const std::string& path, msprobe::CompareRequest& request,
                     const msprobe::Console& console) {
  constexpr std::array<std::string_view, 7> kKeys{"map_dict", "npu_path", "bench_path", "step_id",
                                                  "rank_id",  "common",   "stack_path"};
  read_input(path, [&](std::string_view text) {
    const bool is_whole = read_json_members(text, "", [&](const JsonMember& member) {
      const JsonNode& value = member.value;
      if (std::ranges::count(kKeys, value.key) == 0 && value.text != "false")
        console.warn(fmt::format("The key '{}' has no effect.", value.key));
      if (value.key == "npu_path") request.target = value.text;
      if (value.key == "bench_path") request.golden = value.text;
      if (value.key == "step_id") request.steps = numbers_in(value);
      if (value.key == "rank_id") request.ranks = numbers_in(value);
      if (value.key == "common") request.has_loose_files = value.text == "true";
      if (value.key == "map_dict") {
        for (const JsonNode& name : value) request.file_names.emplace(name.key, name.text);
      }
      if (value.key == "stack_path" && !value.text.empty()) {
        request.stack_folder = std::filesystem::path(value.text).parent_path();
      }
    });
    if (!is_whole) throw Error("it is cut off");
    if (request.target.empty() || request.golden.empty()) {
      throw Error(R"(it must give "npu_path" and "bench_path")");
    }
  });
}

msprobe::Mappings mappings_from(const CLI::App& command, const MsprobeCompareFlags& flags) {
  msprobe::Mappings mappings;
  mappings.is_fuzzy = command.count("--fuzzy_match") > 0;
  if (!flags.api_mapping.empty()) mappings.apis = msprobe::read_api_mappings(flags.api_mapping);
  if (!flags.cell_mapping.empty()) mappings.cells = msprobe::read_renames(flags.cell_mapping);
  if (!flags.data_mapping.empty()) mappings.data = msprobe::read_renames(flags.data_mapping);
  if (command.count("--layer_mapping") > 0) mappings.layers.emplace();
  if (!flags.layer_mapping.empty()) {
    mappings.layers = msprobe::read_layer_mappings(flags.layer_mapping);
  }
  if (mappings.layers && (!mappings.apis.empty() || !mappings.cells.empty())) {
    throw Error("-lm renames cells and APIs itself. Leave out the files of -cm and -am.");
  }
  return mappings;
}

// Reads the files that the flags name. Throws Error.
msprobe::CompareRequest request_from(const CLI::App& command, const MsprobeCompareFlags& flags,
                                     bool names_framework, const msprobe::Console& console) {
  warn_of_unused(command, console, {"--is_print_compare_log"}, "there is no such log");
  warn_of_unused(command, console, {"--stack_mode"},
                 "the stack's column is there whenever stack.json is");
  warn_of_unused(command, console, {"--highlight"}, "filter by the column of results instead");
  warn_of_unused(command, console, {"--compare_only"}, "no advisor's file is ever written");
  refuse_unsupported(command, flags.mode);
  msprobe::CompareRequest request;
  request.golden = flags.golden;
  request.target = flags.target;
  request.output = flags.output;
  request.steps = NumberSet::parse(flags.steps, "--step");
  request.ranks = NumberSet::parse(flags.ranks, "--rank");
  if (!flags.input.empty()) read_input_file(flags.input, request, console);
  if (request.golden.empty() || request.target.empty()) {
    throw Error("compare needs two dumps. Give -tp TARGET -gp GOLDEN, or -i compare.json.");
  }
  if (request.has_loose_files || flags.mode == "atb") {
    warn_of_unused(command, console,
                   {"--fuzzy_match", "--api_mapping", "--cell_mapping", "--layer_mapping",
                    "--data_mapping", "--diff_analyze", "--xlsx", "--step", "--rank"},
                   flags.mode == "atb" ? "ATB's tensors all pair by name, into one XLSX file"
                                       : "\"common\" pairs all files by name, and writes CSV");
  } else if (!request.file_names.empty()) {
    console.warn(R"(The key 'map_dict' has no effect without "common": true.)");
  }
  if (command.count("--consistent_check") > 0) {
    if (flags.mode == "atb") throw Error("--consistent_check is for --mode auto.");
    warn_of_unused(command, console,
                   {"--fuzzy_match", "--api_mapping", "--cell_mapping", "--layer_mapping",
                    "--data_mapping", "--diff_analyze"},
                   "--consistent_check pairs by verl's names");
  }
  request.mappings = mappings_from(command, flags);
  request.is_version_8 = names_framework || !flags.input.empty();
  request.as_xlsx = request.is_version_8 || command.count("--xlsx") > 0;
  request.finds_first_difference = command.count("--diff_analyze") > 0;
  return request;
}

}  // namespace

void add_msprobe_compare(CLI::App& app, const msprobe::Console& console) {
  const auto held = std::make_shared<MsprobeCompareFlags>();
  MsprobeCompareFlags& flags = *held;
  CLI::App* command = app.add_subcommand("compare", "Write a table of two dumps' differences");
  CLI::Option* target = command->add_option(
      "--target_path", flags.target, "(-tp) The dump to judge: a dump.json, or a folder above it");
  CLI::Option* golden =
      command->add_option("--golden_path", flags.golden, "(-gp) The dump to trust");
  command->add_option("-i,--input_path", flags.input, "8.x: JSON with npu_path and bench_path")
      ->excludes(target, golden);
  command->add_option("-o,--output_path", flags.output, "The folder for the results (./output)");
  command->add_option("--step", flags.steps, "Only these steps, such as 0,3-5");
  command->add_option("--rank", flags.ranks, "Only these ranks");
  command->add_flag("--xlsx")->description("Write XLSX instead of CSV");
  command->add_flag("-f,--fuzzy_match")
      ->description("(-fm) Ignore the numbers of APIs and the classes of modules");
  command->add_flag("--diff_analyze")
      ->description("(-da) Write JSON, and find the first difference");
  const auto add_mapping = [&](const char* name, std::string& file, const char* help) {
    command->add_option(name, file, help)->type_name("[FILE]")->expected(0, 1);
  };
  add_mapping("--api_mapping", flags.api_mapping, "(-am) Pair APIs and their arguments");
  add_mapping("--cell_mapping", flags.cell_mapping, "(-cm) Pair cells or modules");
  add_mapping("--layer_mapping", flags.layer_mapping, "(-lm) Pair by place in the model");
  add_value(*command, "--data_mapping", flags.data_mapping, "FILE",
            "(-dm) Pair single rows or entries");
  command->add_option("-m,--mode", flags.mode, "auto, or atb for two folders of ATB's")
      ->check(CLI::IsMember({"auto", "atb", "torchair", "offline_data", "offline_model"})
                  .description(""));
  CLI::Option* consistent =
      command->add_flag("--consistent_check")
          ->description("The target is verl's trainer, and the golden dump its inference engine");
  CLI::Option* backend = command->add_option("--backend")
                             ->description("That trainer")
                             ->check(CLI::IsMember({"fsdp", "megatron"}));
  consistent->needs(backend);
  backend->needs(consistent);
  // An empty group hides them from the help.
  for (const char* name :
       {"--is_print_compare_log", "-s,--stack_mode", "--highlight", "-c,--compare_only"}) {
    command->add_flag(name)->group("");
  }
  for (const char* name : kOfflineFlags) command->add_option(name)->expected(0, 1)->group("");
  command->footer("Exits with 0 if the files were written, whatever they say, and else with 2.");
  command->callback([&app, command, held, console] {
    // libzip makes a time of each member's date, and with no TZ that costs a system call.
    setenv("TZ", ":/etc/localtime", 0);
    const auto request = request_from(*command, *held, app.count("--framework") > 0, console);
    if (held->mode == "atb") return msprobe::compare_atb(request, console);
    if (command->count("--consistent_check") > 0)
      return msprobe::compare_with_engine(request, console);
    (request.has_loose_files ? msprobe::compare_folders : msprobe::compare)(request, console);
  });
}

}  // namespace numprobe
