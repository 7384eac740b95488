#include "record/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <rapidjson/document.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <set>

#include "trace/error.h"

namespace numprobe {
namespace {

constexpr std::array<std::string_view, 3> kLevels{"structure", "module", "operator"};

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
