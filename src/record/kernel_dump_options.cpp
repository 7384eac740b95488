#include "record/kernel_dump_options.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/file.h"
#include "record/options.h"

namespace numprobe {
namespace {

namespace fs = std::filesystem;
using Data = KernelDumpOptions::Data;
using Trigger = KernelDumpOptions::Trigger;
using Writer = rapidjson::Writer<rapidjson::StringBuffer>;

// MindSpore's "support_device" counts the cards of one machine.
constexpr int kMostDevices = 16;
constexpr std::string_view kConfigurations = "kernel_dump_configuration";

Data data_of(const RecordOptions& options, std::string_view device) {
  if (options.kernel.trigger == Trigger::kOverflow && !options.kernel.data) return Data::kBoth;
  const bool needs_tensors =
      !options.tensors.empty() || device == "CPU" || options.kernel.trigger == Trigger::kException;
  return options.kernel.data.value_or(needs_tensors ? Data::kTensors : Data::kStatistics);
}

void check(const RecordOptions& options, std::string_view device) {
  const KernelDumpOptions& kernel = options.kernel;
  const auto needs_ascend = [&](bool is_wanted, std::string_view what) {
    if (is_wanted && device != "Ascend") {
      throw Error(
          fmt::format("MindSpore has {} only on Ascend, and this run is on a {}.", what, device));
    }
  };
  needs_ascend(kernel.trigger == Trigger::kOverflow, "the dump on overflow");
  needs_ascend(kernel.trigger == Trigger::kException, "the dump on an exception");
  needs_ascend(kernel.asynchronous, "the asynchronous dump");
  needs_ascend(kernel.on_device, "statistics on the device");
  needs_ascend(kernel.graph_engine, "the GE backend");
  needs_ascend(kernel.step_hooks, "step hooks");
  if (device == "CPU" && data_of(options, device) != Data::kTensors) {
    throw Error("MindSpore cannot dump statistics on a CPU. Dump tensors.");
  }
  if (kernel.on_device && (kernel.graph_engine || data_of(options, device) != Data::kStatistics)) {
    throw Error(
        "MindSpore computes statistics on the device only kernel by kernel, and without tensors.");
  }
  if (!options.exclude.empty() || !options.between.empty() || options.phases.size() < 3 ||
      options.keep_nonfinite + options.keep_differing > 0) {
    throw Error("Level 'kernel' chooses by include, steps, ranks and directions alone.");
  }
}

// MindSpore takes a scope, a part of a kernel's type, or a regular expression over the scope.
std::string kernel_entry(const std::string& pattern) {
  if (pattern.starts_with("name-regex(") || pattern.find_first_of("*?") == std::string::npos) {
    return pattern;
  }
  std::string expression;
  for (const char c : pattern) {
    if (std::string_view(".+()[]{}^$|\\").find(c) != std::string_view::npos) expression += '\\';
    expression += c == '*' ? ".*" : c == '?' ? "." : std::string(1, c);
  }
  return fmt::format("name-regex({})", expression);
}

std::string iterations(const NumberSet& steps) {
  std::string text;
  for (const auto& [first, last] : steps.ranges_below(kStepPastAnyDump)) {
    text += fmt::format("{}{}", text.empty() ? "" : "|", first);
    if (last > first) text += fmt::format("-{}", last);
  }
  return text;
}

// MindSpore refuses a path with anything but letters, digits, '-' and '_'. The descriptor that
// stands in for one stays open, as MindSpore keeps the path until the process ends.
std::string plain_path_to(const fs::path& folder) {
  std::string path = fs::canonical(folder).string();
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '/';
  };
  if (std::ranges::all_of(path, is_plain)) return path;
  return fmt::format("/proc/self/fd/{}", open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
}

void write_common(Writer& json, const RecordOptions& options, const fs::path& run, Data data) {
  const KernelDumpOptions& kernel = options.kernel;
  const auto text = [&](const char* key, const std::string& value) {
    json.Key(key);
    json.String(value.c_str());
  };
  const auto number = [&](const char* key, int value) {
    json.Key(key);
    json.Int(value);
  };
  const auto list = [&](const char* key, const auto& write_items) {
    json.Key(key);
    json.StartArray();
    write_items();
    json.EndArray();
  };
  number("op_debug_mode", kernel.trigger == Trigger::kAlways     ? 0
                          : kernel.trigger == Trigger::kOverflow ? 3
                                                                 : 4);
  number("dump_mode", options.include.empty() ? 0 : 1);
  text("path", plain_path_to(run));
  text("net_name", "Net");
  text("iteration", iterations(options.steps));
  text("saved_data", data == Data::kTensors ? "tensor"
                     : data == Data::kBoth  ? "full"
                                            : "statistic");
  number("input_output", options.inputs == options.outputs ? 0 : options.inputs ? 1 : 2);
  if (kernel.graph_engine) text("file_format", "npy");
  list("kernels", [&] {
    for (const std::string& pattern : options.include) json.String(kernel_entry(pattern).c_str());
  });
  list("support_device", [&] {
    for (int device = 0; device < kMostDevices; ++device) json.Int(device);
  });
  if (data == Data::kTensors) return;
  list("statistic_category", [&] {
    for (const std::string& name : kernel.statistics) json.String(name.c_str());
  });
}

std::string configuration(const RecordOptions& options, const fs::path& run,
                          std::string_view device) {
  const KernelDumpOptions& kernel = options.kernel;
  const Data data = data_of(options, device);
  rapidjson::StringBuffer buffer;
  Writer json(buffer);
  json.StartObject();
  json.Key("common_dump_settings");
  json.StartObject();
  write_common(json, options, run, data);
  json.EndObject();
  if (!kernel.graph_engine) {
    json.Key("e2e_dump_settings");
    json.StartObject();
    json.Key("enable");
    json.Bool(!kernel.asynchronous);
    json.Key("trans_flag");
    json.Bool(true);
    if (data != Data::kTensors) {
      json.Key("stat_calc_mode");
      json.String(kernel.on_device ? "device" : "host");
      json.Key("device_stat_precision_mode");
      json.String(kernel.low_precision ? "low" : "high");
    }
    json.EndObject();
  }
  json.EndObject();
  return buffer.GetString();
}

}  // namespace

fs::path configure_kernel_dump(const RecordOptions& options, const fs::path& run, int rank,
                               std::string_view device) {
  check(options, device);
  fs::create_directories(run / kConfigurations);
  fs::path path = fs::absolute(run / kConfigurations / fmt::format("rank{}.json", rank));
  write_output(path, configuration(options, run, device));
  return path;
}

bool is_configured_for_kernel_dump(const fs::path& run) {
  return fs::exists(run / kConfigurations);
}

std::vector<fs::path> kernel_dumps_in(const fs::path& run) {
  std::vector<fs::path> folders;
  if (!is_configured_for_kernel_dump(run)) return folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(run)) {
    if (number_after("rank_", entry.path().filename().string())) folders.push_back(entry.path());
  }
  return folders;
}

}  // namespace numprobe
