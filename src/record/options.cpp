#include "record/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <rapidjson/document.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <ranges>
#include <set>

#include "trace/error.h"

namespace numprobe {
namespace {

constexpr std::array<std::string_view, 4> kLevels{"structure", "module", "operator", "kernel"};

// One member of the options object.
class Option {
 public:
  Option(std::string_view name, const rapidjson::Value& value) : name_(name), value_(value) {}

  [[nodiscard]] bool flag() const {
    if (!value_.IsBool()) refuse("True or False");
    return value_.GetBool();
  }

  [[nodiscard]] int64_t count() const {
    if (!value_.IsInt64() || value_.GetInt64() < 0) refuse("a whole number of 0 or more");
    return value_.GetInt64();
  }

  [[nodiscard]] std::string text() const {
    if (!value_.IsString()) refuse("text");
    return {value_.GetString(), value_.GetStringLength()};
  }

  [[nodiscard]] std::vector<std::string> texts() const {
    std::vector<std::string> texts;
    for (const Option& item : items()) texts.push_back(item.text());
    return texts;
  }

  [[nodiscard]] std::vector<std::string> patterns_or_flag() const {
    if (!value_.IsBool()) return texts();
    return flag() ? std::vector<std::string>{"*"} : std::vector<std::string>{};
  }

  [[nodiscard]] NumberSet numbers() const {
    std::string joined;
    for (const Option& item : items()) {
      joined += (item.value_.IsString() ? item.text() : std::to_string(item.count())) + ",";
    }
    return NumberSet::parse(joined, name_);
  }

  // The position of this text among `choices`, in any letter case.
  template <size_t N>
  [[nodiscard]] size_t choice(const std::array<std::string_view, N>& choices) const {
    std::string word = text();
    std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::tolower(c); });
    const auto found = std::ranges::find(choices, word);
    if (found != choices.end()) return static_cast<size_t>(found - choices.begin());
    std::string allowed;
    for (const std::string_view choice : choices) {
      allowed += fmt::format("{}'{}'", allowed.empty() ? "" : " or ", choice);
    }
    refuse(fmt::format("{}, not '{}'", allowed, text()));
  }

  // The elements of a list; any other value is a list of one.
  [[nodiscard]] std::vector<Option> items() const {
    if (!value_.IsArray()) return {*this};
    std::vector<Option> items;
    for (const rapidjson::Value& item : value_.GetArray()) items.emplace_back(name_, item);
    return items;
  }

  [[nodiscard]] std::vector<RecordOptions::Sharding> sharding() const {
    constexpr std::string_view kExpected = "a mapping from name patterns to dimensions";
    if (!value_.IsObject()) refuse(kExpected);
    std::vector<RecordOptions::Sharding> sharding;
    for (const auto& member : value_.GetObject()) {
      if (!member.value.IsInt64()) refuse(kExpected);
      sharding.push_back({member.name.GetString(), member.value.GetInt64()});
    }
    return sharding;
  }

  [[nodiscard]] std::vector<std::pair<std::string_view, Option>> members() const {
    if (!value_.IsObject()) refuse("a mapping of settings");
    std::vector<std::pair<std::string_view, Option>> members;
    for (const auto& member : value_.GetObject()) {
      members.emplace_back(member.name.GetString(), Option(member.name.GetString(), member.value));
    }
    return members;
  }

  // The command line gives it as text.
  [[nodiscard]] bool flag_or_word() const {
    constexpr std::array<std::string_view, 2> kWords{"false", "true"};
    return value_.IsString() ? choice(kWords) == 1 : flag();
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    throw Error(fmt::format("{} takes {}.", name_, expected));
  }

 private:
  std::string_view name_;
  const rapidjson::Value& value_;
};

void set_phases(RecordOptions& options, const Option& option) {
  constexpr std::array<std::string_view, 3> kNames{"forward", "backward", "optimizer"};
  options.phases.clear();
  for (const Option& item : option.items()) {
    options.phases.push_back(static_cast<Phase>(item.choice(kNames) + 1));
  }
  if (options.phases.empty()) option.refuse("at least one phase");
}

void set_directions(RecordOptions& options, const Option& option) {
  constexpr std::array<std::string_view, 2> kNames{"input", "output"};
  options.inputs = options.outputs = false;
  for (const Option& item : option.items()) {
    (item.choice(kNames) == 0 ? options.inputs : options.outputs) = true;
  }
  if (!options.inputs && !options.outputs) option.refuse("at least one direction");
}

std::vector<std::string> kernel_statistics(const Option& option) {
  constexpr std::array<std::string_view, 13> kNames{"max",
                                                    "min",
                                                    "avg",
                                                    "l2norm",
                                                    "count",
                                                    "nan count",
                                                    "zero count",
                                                    "negative zero count",
                                                    "positive zero count",
                                                    "negative inf count",
                                                    "positive inf count",
                                                    "hash",
                                                    "hash:md5"};
  std::vector<std::string> names;
  for (const std::string& list : option.texts()) {
    for (const auto part : list | std::views::split(',')) {
      std::string name(part.begin(), part.end());
      if (name == "mean") name = "avg";
      if (name == "md5") name = "hash:md5";
      if (std::ranges::count(kNames, name) == 0)
        option.refuse(fmt::format("any of {}, not '{}'", fmt::join(kNames, ", "), name));
      names.push_back(std::move(name));
    }
  }
  return names;
}

void set_kernel(KernelDumpOptions& kernel, std::string_view name, const Option& option) {
  using Two = std::array<std::string_view, 2>;
  using Three = std::array<std::string_view, 3>;
  if (name == "data") {
    kernel.data =
        static_cast<KernelDumpOptions::Data>(option.choice(Three{"tensors", "statistics", "both"}));
  } else if (name == "trigger") {
    kernel.trigger = static_cast<KernelDumpOptions::Trigger>(
        option.choice(Three{"always", "overflow", "exception"}));
  } else if (name == "statistics") {
    kernel.statistics = kernel_statistics(option);
  } else if (name == "statistics_on") {
    kernel.on_device = option.choice(Two{"host", "device"}) == 1;
  } else if (name == "precision") {
    kernel.low_precision = option.choice(Two{"high", "low"}) == 1;
  } else if (name == "backend") {
    kernel.graph_engine = option.choice(Two{"kernel", "ge"}) == 1;
  } else if (name == "asynchronous" || name == "step_hooks") {
    (name == "step_hooks" ? kernel.step_hooks : kernel.asynchronous) = option.flag_or_word();
  } else {
    throw Error(
        fmt::format("Level 'kernel' has no setting '{}'. It has data, statistics, statistics_on, "
                    "precision, asynchronous, trigger, backend and step_hooks.",
                    name));
  }
}

void set(RecordOptions& options, std::string_view name, const Option& option) {
  // clang-format off
  // NOLINTBEGIN(readability-braces-around-statements)
  if (name == "level")               options.level = static_cast<Level>(option.choice(kLevels));
  else if (name == "steps")          options.steps = option.numbers();
  else if (name == "ranks")          options.ranks = option.numbers();
  else if (name == "include")        options.include = option.texts();
  else if (name == "exclude")        options.exclude = option.texts();
  else if (name == "between")        options.between = option.texts();
  else if (name == "phases")         set_phases(options, option);
  else if (name == "directions")     set_directions(options, option);
  else if (name == "tensors")        options.tensors = option.patterns_or_flag();
  else if (name == "keep_nonfinite") options.keep_nonfinite = option.count();
  else if (name == "keep_differing") options.keep_differing = option.count();
  else if (name == "baseline")       options.baseline = option.text();
  else if (name == "sharding")       options.sharding = option.sharding();
  else if (name == "reread")         options.reread = option.flag();
  else if (name == "overwrite")      options.overwrite = option.flag();
  else if (name == "kernel")         for (const auto& [key, value] : option.members()) set_kernel(options.kernel, key, value);
  else throw Error(fmt::format("There is no recording option '{}'.", name));
  // NOLINTEND(readability-braces-around-statements)
  // clang-format on
}

}  // namespace

std::string_view to_string(Level level) { return kLevels[static_cast<size_t>(level)]; }

std::string describe_selection(const RecordOptions& options) {
  std::vector<std::string> parts;
  const auto add = [&](std::string_view name, const auto& items) {
    if (!items.empty()) parts.push_back(fmt::format("{} {}", name, fmt::join(items, ",")));
  };
  add("include", options.include);
  add("exclude", options.exclude);
  add("between", options.between);
  std::set<std::string_view> phases;
  for (const Phase phase : options.phases) phases.insert(to_string(phase));
  if (phases.size() < RecordOptions{}.phases.size()) add("phases", phases);
  if (!options.inputs) parts.emplace_back("outputs only");
  if (!options.outputs) parts.emplace_back("inputs only");
  return fmt::format("{}", fmt::join(parts, "; "));
}

RecordOptions RecordOptions::from_json(std::string_view json) {
  rapidjson::Document document;
  document.Parse<rapidjson::kParseIterativeFlag>(json.data(), json.size());
  if (!document.IsObject()) throw Error("Recording options must be a JSON object.");
  RecordOptions options;
  for (const auto& member : document.GetObject()) {
    const std::string_view name = member.name.GetString();
    if (!member.value.IsNull()) set(options, name, Option(name, member.value));
  }
  const auto kernel = document.FindMember("kernel");
  if (options.level != Level::kKernel && kernel != document.MemberEnd() &&
      kernel->value.IsObject() && !kernel->value.ObjectEmpty()) {
    throw Error("The settings in 'kernel' need level 'kernel'.");
  }
  if (!options.between.empty() && options.between.size() != 2) {
    throw Error("between takes two names: the first call and the last.");
  }
  if ((options.keep_differing > 0) == options.baseline.empty()) {
    throw Error("keep_differing and baseline go together: how many calls, and the earlier run.");
  }
  if (options.level == Level::kStructure && options.may_keep_tensors()) {
    throw Error("level 'structure' reads no tensors, so it cannot keep any.");
  }
  return options;
}

}  // namespace numprobe
