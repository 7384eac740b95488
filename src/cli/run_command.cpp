#include <fmt/format.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <system_error>

#include "base/json_writer.h"
#include "cli/child_process.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "dialects/kernel_dump/dump_folder.h"
#include "follow/golden_run.h"
#include "match/module_names.h"
#include "record/options.h"
#include "trace/run.h"

namespace numprobe {
namespace {

namespace fs = std::filesystem;

struct RunArguments {
  std::string output;
  std::vector<std::string> command;
  // The recording options that are passed on as they are, by their JSON keys.
  std::map<std::string, std::optional<std::string>> texts;
  std::map<std::string, std::vector<std::string>> lists;
  std::map<std::string, int64_t> counts;
  std::optional<std::string> baseline;
  std::optional<std::string> follow;
  std::optional<std::string> mapping;
  std::vector<std::string> sharding;
  std::vector<std::string> kernel;
  bool tokens = false;
  bool for_follow = false;
  bool reread = false;
  bool overwrite = false;
  bool fix = false;
  bool from_start = false;
  bool as_msprobe = false;
};

// Python imports a module of this name at start-up. Ours hides the user's, so it imports that too.
constexpr std::string_view kSiteCustomize = R"(import importlib.machinery, os, sys

sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
try:
    import numprobe.launch
except ImportError as error:
    print(f"numprobe: warning: {sys.executable} is not recorded: {error}", file=sys.stderr)
else:
    numprobe.launch.arm()
own = sys.modules.pop("sitecustomize")
if importlib.machinery.PathFinder.find_spec("sitecustomize"):
    importlib.import_module("sitecustomize")
else:
    sys.modules["sitecustomize"] = own
)";

// A temporary folder that holds that module.
class StartupFolder {
 public:
  StartupFolder() : path_((fs::temp_directory_path() / "numprobe-XXXXXX").string()) {
    if (mkdtemp(path_.data()) == nullptr ||
        !(std::ofstream(path_ + "/sitecustomize.py") << kSiteCustomize).flush()) {
      throw std::system_error(errno, std::generic_category(), "cannot write " + path_);
    }
  }
  StartupFolder(const StartupFolder&) = delete;
  StartupFolder& operator=(const StartupFolder&) = delete;
  ~StartupFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  [[nodiscard]] std::string python_path() const {
    const char* existing = std::getenv("PYTHONPATH");
    return existing == nullptr || *existing == '\0' ? path_ : path_ + ":" + existing;
  }

 private:
  std::string path_;
};

void write_sharding(JsonWriter& json, const std::string& declaration) {
  const size_t equals = declaration.rfind('=');
  const char* end = declaration.data() + declaration.size();
  int64_t dim = 0;
  int64_t size = 0;
  auto parsed = std::from_chars(declaration.data() + equals + 1, end, dim);
  const bool has_size = parsed.ec == std::errc() && parsed.ptr != end && *parsed.ptr == '/';
  if (has_size) parsed = std::from_chars(parsed.ptr + 1, end, size);
  if (equals == std::string::npos || parsed.ptr != end || parsed.ec != std::errc()) {
    throw Error(
        fmt::format("--sharding takes PATTERN=DIM or PATTERN=DIM/RANKS, not '{}'.", declaration));
  }
  json.key(declaration.substr(0, equals));
  has_size ? json.array(std::array{dim, size}) : json.value(dim);
}

std::string options_json(const RunArguments& arguments) {
  JsonWriter json;
  json.object([&] {
    for (const char* name :
         {"level", "steps", "ranks", "perturb", "keep_bytes", "summaries", "compiled"}) {
      if (const auto& text = arguments.texts.at(name)) json.key(name).value(*text);
    }
    for (const char* name :
         {"include", "exclude", "between", "phases", "directions", "tensors", "substitute"}) {
      if (const auto& list = arguments.lists.at(name); !list.empty()) json.key(name).array(list);
    }
    if (arguments.baseline)
      json.key("baseline").value(fs::absolute(Run(*arguments.baseline).path()).string());
    if (arguments.follow) json.key("follow").value(fs::absolute(*arguments.follow).string());
    if (arguments.mapping) json.key("mapping").value(fs::absolute(*arguments.mapping).string());
    json.key("for_follow").value(arguments.for_follow);
    for (const char* name : {"keep_nonfinite", "keep_differing", "keep_steps"})
      json.key(name).value(arguments.counts.at(name));
    json.key("fix").value(arguments.fix);
    json.key("tokens").value(arguments.tokens);
    json.key("reread").value(arguments.reread);
    json.key("kernel").object([&] {
      for (const std::string& setting : arguments.kernel) {
        const size_t equals = setting.find('=');
        if (equals == std::string::npos)
          throw Error(fmt::format("--kernel takes KEY=VALUE, not '{}'.", setting));
        json.key(setting.substr(0, equals)).value(setting.substr(equals + 1));
      }
    });
    json.key("sharding").object([&] {
      for (const std::string& declaration : arguments.sharding) write_sharding(json, declaration);
    });
  });
  return json.text();
}

void prepare_folder(const RunArguments& arguments) {
  const auto traces = traces_in(arguments.output);
  const auto dumps = kernel_dumps_in(arguments.output);
  if (traces.size() + dumps.size() > 0 && !arguments.overwrite) {
    throw Error(fmt::format("{} already holds a run. Choose another folder, or add --overwrite.",
                            arguments.output));
  }
  if (std::ranges::any_of(traces, [](const auto& item) { return File::is_locked(item.second); }))
    throw Error(
        fmt::format("Another job is recording into {}. Choose another folder.", arguments.output));
  if (arguments.baseline && !traces.empty() &&
      fs::equivalent(*arguments.baseline, arguments.output)) {
    throw Error("--overwrite would delete the baseline. Record into another folder.");
  }
  for (const auto& [rank, trace] : traces) remove_trace(trace);
  for (const fs::path& dump : dumps) fs::remove_all(dump);
  std::error_code error;
  fs::create_directories(arguments.output, error);
  if (error)
    throw Error(fmt::format("cannot make the folder {}: {}.", arguments.output, error.message()));
}

int run_command(const RunArguments& arguments) {
  if (arguments.as_msprobe) {
    const StartupFolder startup;
    return run_child(arguments.command,
                     {{"PYTHONPATH", startup.python_path()}, {"NUMPROBE_AS_MSPROBE", "1"}});
  }
  if (arguments.output.empty()) throw Error("--output is required: the folder to record into.");
  const std::string options = options_json(arguments);
  const RecordOptions parsed = RecordOptions::from_json(options);
  const bool dumps_kernels = parsed.level == Level::kKernel;
  if (arguments.follow) open_golden(parsed, arguments.output);
  if (arguments.mapping) ModuleNames::read(*arguments.mapping);
  prepare_folder(arguments);
  const StartupFolder startup;
  std::map<std::string, std::string> environment{
      {"PYTHONPATH", startup.python_path()},
      {"NUMPROBE_RUN", fs::absolute(arguments.output).string()},
      {"NUMPROBE_OPTIONS", options}};
  // MindSpore must find its dump configuration before it sets up communication.
  if (arguments.from_start || dumps_kernels) environment["NUMPROBE_FROM_START"] = "1";
  const int code = run_child(arguments.command, environment);

  const size_t ranks = dumps_kernels ? find_dump_folders(arguments.output).size()
                                     : traces_in(arguments.output).size();
  if (ranks > 0) {
    fmt::print(stderr, "numprobe: recorded {} in {}\n",
               counted(static_cast<int64_t>(ranks), "rank"), printable(arguments.output));
    return code;
  }
  if (code != 0) return code;
  if (dumps_kernels) throw Error(std::string(kNoKernelWasDumped));
  fmt::print(stderr,
             "numprobe: nothing was recorded. Recording begins when a Python process of a chosen "
             "rank calls a module; "
             "for a script that calls none, add --from-start.\n");
  return arguments.texts.at("ranks") ? kNothingFound : kCannotTell;
}

}  // namespace

void add_run(CLI::App& app, int& code) {
  CLI::App& command =
      *app.add_subcommand("run", "Record a script unchanged, with the processes that it starts");
  auto& arguments = run_when_parsed(command, code, run_command);
  add_value(command, "-o,--output", arguments.output, "DIR", "The folder to record into");
  command.add_option("--level", arguments.texts["level"],
                     "operator (default), module, structure or kernel");
  command.add_option("--compiled", arguments.texts["compiled"],
                     "What is seen of Inductor's graphs: boundary (default) or modules");
  add_steps_and_ranks(command, arguments.texts["steps"], arguments.texts["ranks"]);
  add_patterns(command, arguments.lists["include"], arguments.lists["exclude"]);
  add_list(command, "--between", arguments.lists["between"], "FIRST LAST",
           "Only from one call to another")
      ->expected(2);
  add_list(command, "--phases", arguments.lists["phases"], "LIST",
           "Any of forward,backward,optimizer")
      ->delimiter(',');
  add_list(command, "--directions", arguments.lists["directions"], "LIST", "Any of input,output")
      ->delimiter(',');
  add_list(command, "--tensors", arguments.lists["tensors"], "[PATTERN]",
           "Keep whole tensors: all, or those of matching calls")
      ->expected(0, 1)
      ->default_str("*")
      ->take_all();
  add_value(command, "--keep-nonfinite", arguments.counts["keep_nonfinite"], "N",
            "Keep the tensors of the first N calls that make NaN or Inf");
  add_value(command, "--keep-differing", arguments.counts["keep_differing"], "N",
            "Keep the tensors of the first N calls whose bits differ from --baseline");
  add_value(command, "--keep-steps", arguments.counts["keep_steps"], "N",
            "Keep only the last N steps");
  add_value(command, "--keep-bytes", arguments.texts["keep_bytes"], "SIZE",
            "Keep only as many as fit, for each rank, in such as 10GB");
  command.add_option("--summaries", arguments.texts["summaries"],
                     "Where a device's tensors are read: auto, operators or host");
  add_value(command, "--baseline", arguments.baseline, "RUN",
            "The earlier run for --keep-differing");
  add_list(
      command, "--sharding", arguments.sharding, "PATTERN=DIM[/RANKS]",
      "Declare how a parameter or a module's side is split over all ranks, or groups of so many");
  add_list(command, "--kernel", arguments.kernel, "KEY=VALUE",
           "A setting of level kernel; may repeat");
  add_value(command, "--perturb", arguments.texts["perturb"], "KIND",
            "Run each chosen operator again with: precision, noise, bit, swap, repeat or cpu");
  command.add_flag("--fix", arguments.fix, "Go on with the result of --perturb precision or cpu");
  command.add_flag("--tokens", arguments.tokens,
                   "Also record each token by itself, to compare runs that batch differently");
  command.add_flag("--for-follow", arguments.for_follow,
                   "Keep just the tensors that another run needs to --follow this one");
  add_value(command, "--follow", arguments.follow, "GOLDEN",
            "Give each module the inputs, weights and gradients of this run; it changes the run");
  add_list(command, "--substitute", arguments.lists["substitute"], "PATTERN",
           "With --follow: replace only the results of matching modules; may repeat");
  add_value(command, "--mapping", arguments.mapping, "FILE",
            "With --follow: YAML that maps this run's module paths to the golden run's");
  command.add_flag("--reread", arguments.reread,
                   "Read every input again, to notice writes that bypass the framework");
  command.add_flag("--from-start", arguments.from_start,
                   "Begin when the framework is imported, not at the first call of a module");
  command.add_flag("--overwrite", arguments.overwrite, "Replace a run that is in DIR already");
  const std::vector<CLI::Option*> own_options = command.get_options();
  CLI::Option* as_msprobe = command.add_flag("--as-msprobe", arguments.as_msprobe,
                                             "Stand in for msprobe in a script that imports it; "
                                             "its config.json says what is recorded, and where");
  for (CLI::Option* option : own_options) {
    if (option != command.get_help_ptr()) as_msprobe->excludes(option);
  }
  command.add_option("command", arguments.command, "The command, after --")->required();
  command.footer("Example: numprobe run -o runs/gpu --steps 0-2 -- python train.py");
}

}  // namespace numprobe
