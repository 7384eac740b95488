#include "msprobe/export/dump_config.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/file.h"
#include "base/json_option.h"
#include "record/options.h"

namespace numprobe {
namespace {

using Words = std::vector<std::string_view>;

constexpr size_t kMaxConfigBytes = size_t{16} << 20;

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (std::tolower(letter) == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

void warn_of(DumpConfig& config, std::string_view key, const Words& known) {
  if (std::ranges::count(known, key) > 0) return;
  const auto distance = [&](std::string_view word) {
    return edit_distance(key.substr(0, 64), word);
  };
  config.warnings.push_back(
      fmt::format("the key '{}' is not known here, and is ignored. The nearest is '{}'.", key,
                  std::ranges::min(known, {}, distance)));
}

template <size_t N>
std::string word(const Option& option, const std::array<std::string_view, N>& words) {
  return std::string(words[option.choice(words)]);
}

void set_data_mode(DumpConfig& config, const Option& option) {
  constexpr std::array<std::string_view, 5> kModes{"all", "forward", "backward", "input", "output"};
  std::array<bool, kModes.size()> chosen{};
  for (const Option& item : option.items()) chosen[item.choice(kModes)] = true;
  if (chosen[0] && option.items().size() > 1) option.refuse("'all' only by itself");
  config.forward = chosen[1] || !chosen[2];
  config.backward = chosen[2] || !chosen[1];
  config.inputs = chosen[3] || !chosen[4];
  config.outputs = chosen[4] || !chosen[3];
}

void set_crops(DumpConfig& config, const Option& option) {
  for (const Option& item : option.items()) {
    if (item.is_off()) continue;
    Crop& crop = config.crops.emplace_back();
    for (const auto& [key, field] : item.members()) {
      if (key == "dim") crop.axis = static_cast<size_t>(field.count());
      if (key == "size") crop.size = field.count();
      if (key == "begin") crop.begin = field.integer("a whole number");
      if (key == "end") crop.end = field.integer("a whole number");
      warn_of(config, key, {"dim", "size", "begin", "end"});
    }
  }
}

// For a key whose value asks for something that numprobe does not do.
void warn_if(bool asks, DumpConfig& config, std::string_view key, std::string_view reason) {
  if (asks) config.warnings.push_back(fmt::format("the key '{}' has no effect: {}.", key, reason));
}

void set_in_section(DumpConfig& config, std::string_view key, const Option& option) {
  using Three = std::array<std::string_view, 3>;
  using Two = std::array<std::string_view, 2>;
  // clang-format off
  // NOLINTBEGIN(readability-braces-around-statements)
  if (key == "scope")                             config.scope = option.texts();
  else if (key == "list")                         config.list = option.texts();
  else if (key == "tensor_list")                  config.tensor_list = option.texts();
  else if (key == "data_mode")                    set_data_mode(config, option);
  else if (key == "bench_path")                   config.bench_path = option.text();
  else if (key == "check_mode")                   warn_if(word(option, Three{"all", "aicore", "atomic"}) != "all", config, key, "every overflow counts");
  else if (key == "file_format")                  warn_if(option.text() != "npy", config, key, "kernels are dumped as .npy");
  else if (key == "device")                       config.on_device = option.choice(Two{"host", "device"}) == 1;
  else if (key == "precision")                    config.low_precision = option.choice(Two{"high", "low"}) == 1;
  else if (key == "summary_mode" && option.is_list()) config.kernel_statistics = option.texts();
  else if (key == "summary_mode")                 config.summary_mode = word(option, Three{"statistics", "md5", "xor"});
  else if (key == "overflow_nums" || key == "diff_nums") config.most_hits = option.limit();
  else if (key == "slice")                        set_crops(config, option);
  else if (key == "request_id")                   config.request_id = option.text();
  else warn_of(config, key, {"scope", "list", "tensor_list", "data_mode", "summary_mode", "bench_path", "diff_nums",
                             "overflow_nums", "check_mode", "file_format", "device", "precision", "slice", "request_id"});
  // NOLINTEND(readability-braces-around-statements)
  // clang-format on
}

constexpr std::array<std::string_view, 6> kPertModes{"improve_precision", "add_noise", "bit_noise",
                                                     "change_value",      "no_change", "to_cpu"};

void set_for_checks(DumpConfig& config, std::string_view key, const Option& option) {
  using Two = std::array<std::string_view, 2>;
  // clang-format off
  // NOLINTBEGIN(readability-braces-around-statements)
  if (key == "scope" || key == "list") set_in_section(config, key, option);
  else if (key == "param_list")        config.list = option.texts();
  else if (key == "grad_level")        config.grad_level = word(option, std::array<std::string_view, 3>{"L0", "L1", "L2"});
  else if (key == "bounds")            config.bounds = option.bounds();
  else if (key == "pert_mode")         config.pert_mode = word(option, kPertModes);
  else if (key == "handler_type")      config.fixes = option.choice(Two{"check", "fix"}) == 1;
  else if (key == "fuzz_stage")        config.perturbs_backward = option.choice(Two{"forward", "backward"}) == 1;
  else if (key == "fuzz_device")       config.fuzz_device = option.text().empty() ? "" : word(option, Two{"npu", "cpu"});
  else if (key == "fuzz_level")        std::ignore = option.text().empty() ? 0 : option.choice(std::array<std::string_view, 1>{"L1"});
  else if (key == "if_preheat")        config.preheats = option.flag();
  else if (key == "preheat_step")      config.preheat_steps = option.count();
  else if (key == "max_sample")        warn_if(true, config, key, "the warm-up learns from every call");
  else if (key == "white_list")        config.white_list = option.texts();
  else if (key == "black_list")        config.black_list = option.texts();
  else if (key == "error_data_path")   config.error_data_path = option.text();
  else warn_of(config, key, {"scope", "list", "pert_mode", "handler_type", "fuzz_stage", "fuzz_device", "fuzz_level",
                             "if_preheat", "preheat_step", "max_sample", "white_list", "black_list", "error_data_path",
                             "param_list", "grad_level", "bounds"});
  // NOLINTEND(readability-braces-around-statements)
  // clang-format on
}

// Whether `part` may be in the name of an entry that begins with `stem`.
// On MindSpore, free_benchmark takes the full names of functions.
std::string entry_stem(const std::string& name) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kOwners{{
      {"mindspore.mint.nn.functional.", "MintFunctional"},
      {"mindspore.mint.", "Mint"},
      {"mindspore.ops.", "Functional"},
      {"mindspore.Tensor.", "Tensor"},
  }};
  for (const auto& [owner, prefix] : kOwners) {
    if (name.starts_with(owner)) return fmt::format("{}.{}.", prefix, name.substr(owner.size()));
  }
  return name;
}

bool may_be_in(std::string_view part, std::string_view stem) {
  // What follows a stem are numbers and a direction.
  constexpr std::string_view kDataModes = "forward backward parameters_grad";
  while (!part.empty()) {
    const size_t start = part.rfind('.') + 1;
    const std::string_view last = part.substr(start);
    if (!number_after("", last) && kDataModes.find(last) == std::string_view::npos) break;
    part = part.substr(0, std::max<size_t>(start, 1) - 1);
  }
  return (std::string(stem) + '.').find(part) != std::string::npos;
}

void set_task(DumpConfig& config, const Option& option) {
  constexpr std::array<std::string_view, 11> kTasks{
      "statistics",     "tensor",    "structure", "overflow_check", "exception_dump", "diff_check",
      "free_benchmark", "acc_check", "run_ut",    "grad_probe",     "nan_check"};
  config.task = word(option, kTasks);
}

void set(DumpConfig& config, std::string_view key, const Option& option) {
  using Five = std::array<std::string_view, 5>;
  using Three = std::array<std::string_view, 3>;
  // clang-format off
  // NOLINTBEGIN(readability-braces-around-statements)
  if (key == "task")                   set_task(config, option);
  else if (key == "level")             config.level = word(option, Five{"L0", "L1", "L2", "mix", "debug"});
  else if (key == "dump_path")         config.dump_path = option.text();
  else if (key == "step")              config.steps = option.numbers();
  else if (key == "rank")              config.ranks = option.numbers();
  else if (key == "async_dump")        config.async_dump = option.flag();
  else if (key == "precision")         set_in_section(config, key, option);
  else if (key == "enable_dataloader") config.enable_dataloader = option.flag();
  else if (key == "dump_enable")       config.dump_enable = option.flag();
  else if (key == "extra_info")        config.extra_info = option.flag();
  else if (key == "risk_level")        config.risk_level = word(option, Three{"ALL", "FOCUS", "CORE"});
  else if (key == "custom_op_namespaces") config.custom_op_namespaces = option.texts();
  else if (key == "load")              config.load = option.is_off() ? std::nullopt : std::optional(LoadedInputs::read(option));
  else warn_of(config, key, {"task", "level", "dump_path", "step", "rank", "async_dump", "precision", "enable_dataloader",
                             "dump_enable", "extra_info", "risk_level", "custom_op_namespaces", "statistics", "tensor",
                             "structure", "overflow_check", "exception_dump", "diff_check", "free_benchmark",
                             "grad_probe", "run_ut", "acc_check", "nan_check", "load"});
  // NOLINTEND(readability-braces-around-statements)
  // clang-format on
}

rapidjson::Document parse(std::string_view text) {
  if (text.size() > kMaxConfigBytes) throw Error("it is larger than 16 MiB.");
  return parse_json(text);
}

void warn_of_unused_keys(DumpConfig& config) {
  const bool has_kernels = config.level == "L2";
  warn_if(config.async_dump && !has_kernels, config, "async_dump",
          "below level L2, a device's tensors are always summarised without waiting for it");
  warn_if(config.on_device && !has_kernels, config, "device", "it is for level L2");
  if (config.has_crops() &&
      ((config.task != "statistics" && config.task != "tensor") ||
       !(config.has_apis() || config.has_modules()) || !config.bench_path.empty())) {
    constexpr std::string_view kReason =
        "it is for the tasks statistics and tensor at L0, L1 or mix, without bench_path";
    warn_if(!std::exchange(config.crops, {}).empty(), config, "slice", kReason);
    warn_if(!std::exchange(config.request_id, {}).empty(), config, "request_id", kReason);
  }
}

void check(DumpConfig& config) {
  if (config.task == "nan_check" && config.level != "L1")
    throw Error("The task nan_check needs the level L1.");
  if (config.task == "structure" && config.level != "L0") config.level = "mix";
  if (config.task == "grad_probe") config.level = "L0";
  if (config.task == "exception_dump") config.level = "L2";
  if (config.task == "free_benchmark") {
    config.level = "L1";
    config.risk_level = "ALL";
    std::ranges::transform(config.list, config.list.begin(), entry_stem);
    if (config.fixes && config.pert_mode != kPertModes.front() &&
        config.pert_mode != kPertModes.back())
      throw Error("handler_type 'fix' needs the pert_mode 'improve_precision' or 'to_cpu'.");
    if (!config.fuzz_device.empty() &&
        (config.fuzz_device == "cpu") != (config.pert_mode == kPertModes.back()))
      throw Error("fuzz_device takes 'cpu' with the pert_mode 'to_cpu', and else 'npu'.");
    if (config.fixes && config.perturbs_backward)
      throw Error("handler_type 'fix' needs the fuzz_stage 'forward'.");
    if (config.fixes && !config.scope.empty())
      throw Error("handler_type 'fix' takes a list, and no scope.");
  }
  if (config.task == "acc_check" || config.task == "run_ut") return;
  if (config.task == "diff_check") config.summary_mode = "md5";
  if (config.dump_path.empty())
    throw Error("dump_path takes the folder to write to, and is missing.");
  if (config.scope.size() > 2)
    throw Error("scope takes the names of the first and the last entry.");
  for (const std::string& name : config.kernel_statistics) {
    if (config.level != "L2" && std::ranges::count(kPlainStatistics, name) == 0)
      throw Error(fmt::format("a list in summary_mode takes {} below level L2, not '{}'.",
                              fmt::join(kPlainStatistics, ", "), name));
  }
  if (!config.bench_path.empty() && config.summary_mode != "md5") {
    throw Error("bench_path needs the summary_mode 'md5'.");
  }
  if (config.task == "diff_check" && config.bench_path.empty())
    throw Error("The task diff_check needs a bench_path.");
  if (!config.bench_path.empty() && !std::filesystem::is_directory(config.bench_path)) {
    throw Error(fmt::format("bench_path takes the folder of an earlier dump, and {} is none.",
                            config.bench_path));
  }
}

}  // namespace

bool DumpConfig::wants_files(std::string_view stem) const {
  if (!names_files() || stem.empty()) return has_all_files() || names_files();
  return std::ranges::any_of(has_all_files() ? list : tensor_list,
                             [&](std::string_view part) { return may_be_in(part, stem); });
}

bool DumpConfig::lists(std::string_view stem) const {
  return list.empty() ||
         std::ranges::any_of(list, [&](std::string_view part) { return may_be_in(part, stem); });
}

std::string_view DumpConfig::perturbation() const {
  // They are in the same order, after kNone.
  return to_string(
      static_cast<Perturbation>(std::ranges::find(kPertModes, pert_mode) - kPertModes.begin() + 1));
}

DumpConfig DumpConfig::read(const std::optional<std::filesystem::path>& file,
                            std::string_view overrides) {
  DumpConfig config;
  if (!file) config.dump_path = "./dump_path";
  const Mapping mapping = file ? map_input(*file) : Mapping();
  try {
    const rapidjson::Document own = parse(file ? text_of(mapping) : "{}");
    const rapidjson::Document given = parse(overrides);
    for (const rapidjson::Document* document : {&own, &given}) {
      for (const auto& [key, option] : Option("the configuration", *document).members())
        set(config, key, option);
    }
    for (const auto& [name, section] : Option("the configuration", own).members()) {
      if (name != config.task && !(name == "run_ut" && config.task == "acc_check")) continue;
      const bool is_check = name == "free_benchmark" || name == "acc_check" || name == "run_ut" ||
                            name == "grad_probe";
      for (const auto& [key, option] : section.members())
        (is_check ? set_for_checks : set_in_section)(config, key, option);
    }
    check(config);
    warn_of_unused_keys(config);
    warn_if(own.HasMember("precision") && config.low_precision && config.level != "L2", config,
            "precision", "below level L2, statistics are always exact to float64");
  } catch (const Error& cause) {
    if (!file) throw;
    throw Error(fmt::format("{}: {}", file->string(), cause.what()));
  }
  return config;
}

}  // namespace numprobe
