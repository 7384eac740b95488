// A script for one API of a dump. It is the one that `check` writes, from a dump of that API alone.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/json_option.h"
#include "base/shell_word.h"
#include "msprobe/commands/commands.h"
#include "msprobe/commands/spelling.h"
#include "msprobe/dump/cases.h"
#include "msprobe/dump/json_members.h"
#include "msprobe/dump/reader.h"

namespace numprobe::msprobe {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostInputSets = 1000;

// The end of a script, after the list of those that each hold one set of inputs.
constexpr std::string_view kRunEachScript = R"(failed = False
for script in scripts:
    try:
        runpy.run_path(str(pathlib.Path(__file__).parent / script), run_name="__main__")
    except SystemExit as end:
        failed = failed or bool(end.code)
raise SystemExit(failed)
)";

struct ScriptConfig {
  std::string dump;
  std::string api;
  std::string extract;
  std::string direction = "forward";
  bool has_real_data = false;
  int64_t seed = 1234;
  int64_t input_sets = 1;
};

ScriptConfig read_script_config(const fs::path& path, const Console& console) {
  using Two = std::array<std::string_view, 2>;
  constexpr Two kDirections{"forward", "backward"};
  ScriptConfig config;
  read_json_file(path, "the configuration", [&](std::string_view key, const Option& option) {
    // clang-format off
    // NOLINTBEGIN(readability-braces-around-statements)
    if (key == "dump_json_path")        config.dump = option.text();
    else if (key == "api_name")         config.api = option.text();
    else if (key == "extract_api_path") config.extract = option.text();
    else if (key == "propagation")      config.direction = kDirections[option.choice(kDirections)];
    else if (key == "data_mode")        config.has_real_data = option.choice(Two{"random_data", "real_data"}) == 1;
    else if (key == "random_seed")      config.seed = option.count();
    else if (key == "iter_times")       config.input_sets = option.count();
    else                                console.warn(fmt::format("The key '{}' is not known here, and is ignored.", key));
    // NOLINTEND(readability-braces-around-statements)
    // clang-format on
  });
  if (config.dump.empty() ? config.extract.empty() : config.api.empty())
    throw Error(path.string() + " must give dump_json_path and api_name, or extract_api_path.");
  if (config.input_sets < 1 || config.input_sets > kMostInputSets)
    throw Error(
        fmt::format("{}: iter_times takes a number from 1 to {}.", path.string(), kMostInputSets));
  if (config.has_real_data && std::exchange(config.input_sets, 1) > 1)
    console.warn("iter_times has no effect: with real_data there is one set of inputs.");
  return config;
}

struct ExtractedApi {
  std::string name;
  std::string framework = "pytorch";
  std::string tensor_folder;
  std::vector<std::string> members;  // The entries, as they stand in JSON.
};

// From a dump.json, or from what an earlier extraction left.
ExtractedApi extract_api(const ScriptConfig& config) {
  ExtractedApi api;
  const fs::path source = config.dump.empty() ? config.extract : config.dump;
  api.name = config.api;
  api.tensor_folder = fs::absolute(source).parent_path() / "dump_tensor_data";
  read_input(source, [&](std::string_view text) {
    read_json_members(text, "data", [&](const JsonMember& member) {
      const std::string_view key = member.value.key;
      if (key == "framework") api.framework = member.value.text;
      if (key == "real_data_path") api.tensor_folder = member.value.text;
      if (!key.ends_with(".forward") && !key.ends_with(".backward")) return;
      const std::string_view name = key.substr(0, key.rfind('.'));
      if (api.name.empty()) api.name = name;
      if (name != api.name) return;
      api.members.push_back(
          fmt::format("{}: {}", json_string(key), json_value_at(text, member.offset)));
    });
    if (api.members.empty()) {
      throw Error(
          fmt::format("it has no API '{}'. Names are like 'Functional.linear.0'.", api.name));
    }
  });
  if (!config.dump.empty() && !config.extract.empty()) {
    const fs::path file = fs::absolute(config.extract);
    write_output(result_path(file.parent_path(), file.filename()),
                 fmt::format("{{\"framework\": {}, \"real_data_path\": {},\n{}}}\n",
                             json_string(api.framework), json_string(api.tensor_folder),
                             fmt::join(api.members, ",\n")));
  }
  return api;
}

// Without the tensor files beside it, `check` makes inputs from the statistics.
fs::path write_dump_of(const ExtractedApi& api, bool has_real_data, const fs::path& folder) {
  fs::path file = result_path(folder, "dump.json");
  write_output(file,
               fmt::format(R"({{"task": "{}", "level": "L1", "framework": {}, "data": {{{}}}}})",
                           has_real_data ? "tensor" : "statistics", json_string(api.framework),
                           fmt::join(api.members, ", ")));
  const fs::path link = folder / "dump_tensor_data";
  if (fs::is_symlink(link)) fs::remove(link);
  if (!has_real_data) return file;
  fs::create_directory_symlink(api.tensor_folder, link);
  const MsprobeDump dump = read_msprobe_dump(file);
  for (const DumpEntry& entry : dump.entries) {
    for (const DumpLeaf& leaf : entry.leaves) {
      if (leaf.kind == DumpLeaf::Kind::kTensor && leaf.side == DumpLeaf::Side::kInput &&
          !fs::is_regular_file(dump.tensor_file(leaf))) {
        throw Error(
            fmt::format("real_data needs the tensor files of {}, and {} lacks them. Dump with the "
                        "task 'tensor'.",
                        entry.full_name, api.tensor_folder));
      }
    }
  }
  return file;
}

Place place_of_entry(const fs::path& dump, const std::string& entry) {
  const Step step = reader().open(dump, {}).load(std::nullopt, std::nullopt);
  const auto found = std::ranges::find(step.entries, entry);
  if (found == step.entries.end()) throw Error(fmt::format("The dump has no entry {}.", entry));
  Place place;
  place.step = step.number;
  place.rank = step.rank;
  place.call = static_cast<CallId>(found - step.entries.begin());
  return place;
}

fs::path script_of_check(const fs::path& dump, const std::string& entry,
                         const CheckOptions& options) {
  const CheckReport report = check_run(cases(), dump, options);
  if (report.groups.empty()) throw Error(entry + " is no call that can be run again.");
  const CaseResult& outcome = report.groups[0].outcome;
  if (outcome.script.empty())
    throw Error(fmt::format("No script was written for {}: {}", entry, outcome.skipped));
  return outcome.script;
}

}  // namespace

void generate_script(const fs::path& config_file, const fs::path& output, CheckOptions options,
                     const Console& console) {
  const ScriptConfig config = read_script_config(config_file, console);
  const ExtractedApi api = extract_api(config);
  const std::string entry = api.name + '.' + config.direction;
  std::string stem = entry;
  std::ranges::replace(stem, '/', '_');
  options.output = output / stem;
  const fs::path dump = write_dump_of(api, config.has_real_data, options.output);
  options.only = place_of_entry(dump, entry);
  std::vector<std::string> scripts;
  for (int64_t i = 0; i < config.input_sets; ++i) {
    if (i > 0) options.output = output / stem / fmt::format("inputs{}", i);
    options.seed = config.seed ^ i;
    scripts.push_back(
        json_string(fs::relative(script_of_check(dump, entry, options), output).string()));
  }
  const fs::path script = output / (stem + ".py");
  write_output(script,
               fmt::format("# Exits with 1 if the call is wrong. Give a device as its argument.\n"
                           "import pathlib\nimport runpy\n\nscripts = [{}]\n{}",
                           fmt::join(scripts, ", "), kRunEachScript));
  console.say("Run it with: python " + shell_word(script.string()));
}

}  // namespace numprobe::msprobe
