#include "record/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <rapidjson/document.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <set>
#include <sstream>

#include "base/json_option.h"
#include "base/text.h"
#include "trace/format.h"

namespace numprobe {
namespace {

constexpr std::array<std::string_view, 4> kLevels{"structure", "module", "operator", "kernel"};
constexpr std::array<std::string_view, 7> kPerturbations{"none", "precision", "noise", "bit",
                                                         "swap", "repeat",    "cpu"};
constexpr std::array<std::string_view, 3> kPlaces{"auto", "host", "operators"};
constexpr std::array<std::string_view, 2> kCompiledViews{"boundary", "modules"};
constexpr std::array<std::string_view, 3> kChecksums{"none", "crc32", "xor"};

std::vector<RecordOptions::Sharding> sharding_of(const Option& option) {
  std::vector<RecordOptions::Sharding> sharding;
  constexpr std::string_view kExpected =
      "the dimension along which sharding splits it, or that and a process group or its size";
  for (const auto& [pattern, declared] : option.members()) {
    const std::vector<Option> items = declared.items();
    if (items.empty() || items.size() > 2) declared.refuse(kExpected);
    Split split{items[0].integer(kExpected), 0, std::nullopt};
    // A process group comes as its size and this rank's index in it.
    const std::vector<Option> group = items.size() == 2 ? items[1].items() : std::vector<Option>();
    if (!group.empty()) split.parts = group[0].integer(kExpected);
    if (group.size() > 1) split.index = group[1].integer(kExpected);
    if (items.size() == 2 &&
        (split.parts < 1 || split.parts > static_cast<int64_t>(kMaxRanks) || group.size() > 2 ||
         split.index.value_or(0) < 0 || split.index >= split.parts))
      declared.refuse(kExpected);
    sharding.push_back({std::string(pattern), split});
  }
  return sharding;
}

size_t bytes_of(const Option& option) {
  constexpr double kLeast = 2e6;
  constexpr std::string_view kExpected = "a size of 2MB or more, such as '10GB'";
  constexpr std::array<std::pair<std::string_view, double>, 8> kUnits{{{"", 1},
                                                                       {"kb", 1e3},
                                                                       {"mb", 1e6},
                                                                       {"gb", 1e9},
                                                                       {"tb", 1e12},
                                                                       {"mib", 0x1p20},
                                                                       {"gib", 0x1p30},
                                                                       {"tib", 0x1p40}}};
  std::istringstream text(option.is_text() ? lowercase(option.text())
                                           : fmt::format("{}", option.positive(kExpected)));
  double number = 0;
  std::string unit;
  text >> number >> unit;
  for (const auto& [name, factor] : kUnits) {
    if (name == unit && number * factor >= kLeast && number * factor < 0x1p62)
      return static_cast<size_t>(number * factor);
  }
  option.refuse(kExpected);
}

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
  else if (name == "sharding")       options.sharding = sharding_of(option);
  else if (name == "keep_steps")     options.retention.steps = option.count();
  else if (name == "keep_bytes")     options.retention.bytes = bytes_of(option);
  else if (name == "summaries")      std::ignore = option.choice(kPlaces);  // The adapter's affair.
  else if (name == "compiled")       std::ignore = option.choice(kCompiledViews);  // Likewise.
  else if (name == "tokens")         options.tokens = option.flag();
  else if (name == "reread")         options.reread = option.flag();
  else if (name == "perturb")        options.perturb = static_cast<Perturbation>(option.choice(kPerturbations));
  else if (name == "fix")            options.fix = option.flag();
  else if (name == "for_follow")     options.for_follow = option.flag();
  else if (name == "follow")         options.follow = option.text();
  else if (name == "substitute")     options.substitute = option.texts();
  else if (name == "mapping")        options.mapping = option.text();
  else if (name == "checksum")       options.checksum = static_cast<Checksum>(option.choice(kChecksums));
  else if (name == "quiet")          options.quiet = option.flag();
  else if (name == "rank")           options.rank = static_cast<int>(option.count());
  else if (name == "overwrite")      options.overwrite = option.flag();
  else if (name == "kernel")         for (const auto& [key, value] : option.members()) set_kernel(options.kernel, key, value);
  else throw Error(fmt::format("There is no recording option '{}'.", name));
  // NOLINTEND(readability-braces-around-statements)
  // clang-format on
}

void check_following(const RecordOptions& options) {
  if (options.follow.empty() && !(options.substitute.empty() && options.mapping.empty()))
    throw Error("substitute and mapping need follow: the golden run to take tensors from.");
  if ((options.for_follow || !options.follow.empty()) &&
      (options.level == Level::kStructure || options.level == Level::kKernel))
    throw Error("follow and for_follow need the level 'operator' or 'module'.");
  if (!options.follow.empty() && !describe_selection(options).empty()) {
    throw Error(
        "follow cannot go with include, exclude, between, phases or directions: an error that is "
        "replaced and not recorded would be lost.");
  }
}

}  // namespace

std::string_view to_string(Level level) { return kLevels[static_cast<size_t>(level)]; }

std::string_view to_string(Perturbation kind) { return kPerturbations[static_cast<size_t>(kind)]; }

std::string_view to_string(Checksum kind) { return kChecksums[static_cast<size_t>(kind)]; }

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
  if (options.tokens && (options.level == Level::kStructure || options.level == Level::kKernel)) {
    throw Error("tokens needs the level 'operator' or 'module'.");
  }
  if (options.fix && options.perturb != Perturbation::kPrecision &&
      options.perturb != Perturbation::kCpu) {
    throw Error("fix needs perturb to be 'precision' or 'cpu'.");
  }
  if (options.perturb != Perturbation::kNone &&
      (options.level == Level::kModule || options.level == Level::kKernel)) {
    throw Error("perturb needs the level 'operator' or 'structure'.");
  }
  check_following(options);
  return options;
}

}  // namespace numprobe
