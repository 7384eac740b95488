#include <fmt/core.h>

#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "base/json_writer.h"
#include "cli/child_process.h"
#include "cli/commands.h"
#include "dialects/kernel_dump/dump_folder.h"
#include "record/options.h"
#include "trace/run.h"

namespace numprobe {
namespace {

namespace fs = std::filesystem;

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
  const auto parsed = std::from_chars(declaration.data() + equals + 1, end, dim);
  if (equals == std::string::npos || parsed.ptr != end || parsed.ec != std::errc()) {
    throw Error(fmt::format("--sharding takes PATTERN=DIM, not '{}'.", declaration));
  }
  json.key(declaration.substr(0, equals)).value(dim);
}

std::string options_json(const RunArguments& arguments) {
  JsonWriter json;
  json.object([&] {
    for (const auto& [name, text] :
         {std::pair("level", &arguments.level), std::pair("steps", &arguments.steps),
          std::pair("ranks", &arguments.ranks), std::pair("perturb", &arguments.perturb),
          std::pair("keep_bytes", &arguments.keep_bytes),
          std::pair("summaries", &arguments.summaries)}) {
      if (*text) json.key(name).value(text->value());
    }
    for (const auto& [name, list] :
         {std::pair("include", &arguments.include), std::pair("exclude", &arguments.exclude),
          std::pair("between", &arguments.between), std::pair("phases", &arguments.phases),
          std::pair("directions", &arguments.directions),
          std::pair("tensors", &arguments.tensors)}) {
      if (!list->empty()) json.key(name).array(*list);
    }
    if (arguments.baseline)
      json.key("baseline").value(fs::absolute(Run(*arguments.baseline).path()).string());
    json.key("keep_nonfinite").value(arguments.keep_nonfinite);
    json.key("keep_differing").value(arguments.keep_differing);
    json.key("keep_steps").value(arguments.keep_steps);
    json.key("fix").value(arguments.fix);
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

}  // namespace

int run_command(const RunArguments& arguments) {
  if (arguments.as_msprobe) {
    const StartupFolder startup;
    return run_child(arguments.command,
                     {{"PYTHONPATH", startup.python_path()}, {"NUMPROBE_AS_MSPROBE", "1"}});
  }
  if (arguments.output.empty()) throw Error("--output is required: the folder to record into.");
  const std::string options = options_json(arguments);
  const bool dumps_kernels = RecordOptions::from_json(options).level == Level::kKernel;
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
  return arguments.ranks ? kNothingFound : kCannotTell;
}

}  // namespace numprobe
