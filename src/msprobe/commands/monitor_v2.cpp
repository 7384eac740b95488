#include "msprobe/commands/monitor_v2.h"

#include <fmt/format.h>

#include "base/json_option.h"
#include "base/json_writer.h"
#include "base/text.h"

namespace numprobe::msprobe {
namespace {

void read_v2_section(MonitorV2Config& config, std::string_view name, const Option& option) {
  constexpr std::array<std::string_view, 5> kSections{"module", "weight_grad", "optimizer", "param",
                                                      "cc"};
  constexpr std::array<std::string_view, 5> kOps{"min", "max", "mean", "norm", "nans"};
  if (std::ranges::count(kSections, name) == 0)
    option.refuse("no settings: the monitors are module, weight_grad, optimizer, param and cc");
  MonitorV2Config::Section section;
  bool is_enabled = name == "module";
  bool has_content = true;
  for (const auto& [key, field] : option.members()) {
    if (key == "enabled") {
      is_enabled = field.flag();
    } else if (key == "mv_distribution" || key == "param_distribution") {
      has_content = field.flag();
    } else if (key == "ops" && !field.is_off()) {
      section.ops.clear();
      for (const Option& op : field.items()) section.ops.emplace_back(kOps[op.choice(kOps)]);
    } else if (key == "targets" && name == "module") {
      section.targets = field.texts();
    } else if (key == "monitor_mbs_grad") {
      section.by_micro_step = field.flag();
    } else if (key == "cc_pre_hook") {
      section.has_inputs = field.flag();
    } else if (key == "cc_codeline" && name == "cc") {
      config.code_lines = field.texts();
    } else if (key == "cc_log_only" && name == "cc") {
      config.only_lists_collectives = field.flag();
    } else if (key == "grad_acc_steps" || key == "micro_batch_number") {
      section.micro_steps = field.count();
    } else if (!field.is_off()) {
      config.warnings.push_back(fmt::format("the key '{}' of '{}' has no effect.", key, name));
    }
  }
  if (is_enabled && has_content) config.sections.emplace(name, std::move(section));
}

void read_v2_key(MonitorV2Config& config, std::string_view key, const Option& option) {
  const std::map<std::string_view, int64_t*> counts{
      {"start_step", &config.start_step},
      {"stop_step", &config.stop_step},
      {"step_interval", &config.step_interval},
      {"collect_times", &config.collect_times},
      {"step_count_per_record", &config.step_count_per_record}};
  if (counts.contains(key)) {
    *counts.at(key) = std::min<int64_t>(option.count(), INT32_MAX);
    if (*counts.at(key) == 0 && key != "start_step") option.refuse("a number from 1");
  } else if (key == "monitors") {
    for (const auto& [name, section] : option.members()) read_v2_section(config, name, section);
  } else if (key == "framework") {
    config.framework = option.text();
  } else if (key == "output_dir") {
    config.output_dir = option.text();
  } else if (key == "rank") {
    config.ranks = option.numbers();
  } else if (key == "patch_optimizer_step") {
    config.follows_optimizer = option.flag();
  } else if (key == "format") {
    std::ignore = option.choice(std::array<std::string_view, 1>{"csv"});
  } else if (!option.is_off()) {
    config.warnings.push_back(fmt::format("the key '{}' has no effect.", key));
  }
}

// The sheet and the scope of an observation; no sheet if it has none.
std::pair<std::string, std::string> v2_place_of(const Observation& one) {
  using enum Quantity;
  // clang-format off
  switch (one.quantity) {
    case kActivation:         return {"module", "forward"};
    case kActivationGradient: return {"module", "backward"};
    case kUnreducedGradient:  return {"weight_grad", "unreduced"};
    case kGradient:           return {"weight_grad", "reduced"};
    case kInitialWeight:      return {"param", "param_origin"};
    case kWeight:             return {"param", "param_updated"};
    case kCommunication:      return {"cc", "comm"};
    case kMoment:             return {"optimizer", is_first_moment(one) ? "exp_avg" : "exp_avg_sq"};
    default:                  return {};
  }
  // clang-format on
}

// "fc.grad_output.0" for the gradient of "fc:output", and "fc.weight.exp_avg".
std::string v2_name_of(const Observation& one, std::string_view scope) {
  std::string name = one.name.substr(0, one.name.rfind('#'));
  const size_t colon = name.find(':');
  if (colon == std::string::npos) return name;
  const std::string side = name.substr(colon + 1);
  if (one.quantity == Quantity::kMoment) return fmt::format("{}.{}", name.substr(0, colon), scope);
  return fmt::format("{}.{}{}{}", name.substr(0, colon), scope == "backward" ? "grad_" : "", side,
                     side.find('.') == std::string::npos ? ".0" : "");
}

}  // namespace

MonitorV2Config MonitorV2Config::read(const std::filesystem::path& path) {
  MonitorV2Config config;
  read_json_file(path, "the configuration", [&](std::string_view key, const Option& option) {
    read_v2_key(config, key, option);
  });
  if (config.stop_step <= config.start_step)
    throw Error(path.string() + ": stop_step takes a step after start_step.");
  if (config.sections.empty()) config.warnings.emplace_back("no monitor is enabled.");
  config.output_dir = std::filesystem::absolute(config.output_dir);
  return config;
}

std::string MonitorV2Config::monitor_options() const {
  std::vector<std::string_view> watched{"gradients"};
  if (sections.contains("module"))
    watched.insert(watched.end(), {"activations", "activation_gradients"});
  if (sections.contains("weight_grad")) watched.emplace_back("unreduced_gradients");
  if (sections.contains("optimizer")) watched.emplace_back("moments");
  if (sections.contains("param")) watched.emplace_back("weights");
  if (sections.contains("cc")) watched.emplace_back("communication");
  const int64_t last = std::min(stop_step - 1, start_step + (collect_times - 1) * step_interval);
  JsonWriter json;
  json.object([&] {
    json.key("watch").array(watched);
    // The other monitors take every parameter.
    if (sections.size() == 1 && sections.contains("module")) {
      json.key("include").array(sections.at("module").targets,
                                [&](const std::string& part) { json.value('*' + part + '*'); });
    }
    json.key("steps").value(fmt::format("{}-{}", start_step, last));
    json.key("ranks").value(ranks.text());
    json.key("every").value(step_interval);
    json.key("every_from").value(start_step);
    json.key("quiet").value(true);
    json.key("overwrite").value(true);
  });
  return json.text();
}

MonitorV2Files::MonitorV2Files(MonitorV2Config config, bool has_stages,
                               std::optional<int64_t> micro_steps)
    : config_(std::move(config)), has_stages_(has_stages), micro_steps_(micro_steps) {}

SheetFile& MonitorV2Files::sheet_for(const std::string& section, const Observations& step) {
  std::unique_ptr<SheetFile>& sheet = sheets_[section];
  if (sheet) return *sheet;
  std::vector<std::string> header{"vpp_stage", "step", "module_name", "scope"};
  if (section == "weight_grad") header.emplace_back("micro_step");
  const std::vector<std::string>& ops = config_.sections.at(section).ops;
  header.insert(header.end(), ops.begin(), ops.end());
  const auto folder = std::filesystem::path(config_.output_dir) / fmt::format("rank_{}", step.rank);
  std::filesystem::create_directories(folder);
  const int64_t last = first_step_ + config_.step_count_per_record - 1;
  sheet = SheetFile::create_csv(
      folder / fmt::format("{}_step{}-{}.csv", section, first_step_, last), header);
  return *sheet;
}

void MonitorV2Files::add_row(const std::string& section, std::string_view scope,
                             const Observation& one, const Observations& step, int64_t micro_step) {
  std::string name = v2_name_of(one, scope);
  std::string stage = "-1";
  if (has_stages_ && one.quantity != Quantity::kCommunication) {
    stage = name.substr(0, name.find('.'));
    name.replace(stage.size(), 1, ":");
  }
  std::vector<Cell> row{{stage}, {std::to_string(step.step)}, {name}, {std::string(scope)}};
  if (section == "weight_grad") row.push_back({std::to_string(micro_step)});
  for (const std::string& op : config_.sections.at(section).ops) {
    row.push_back(Cell::of(op == "nans" ? static_cast<double>(one.summary.nans)
                                        : plain_statistic(one.summary, op)));
  }
  sheet_for(section, step).add_row(row);
}

void MonitorV2Files::add(const Observations& step) {
  const int64_t first =
      step.step - (step.step - config_.start_step) % config_.step_count_per_record;
  if (std::exchange(first_step_, first) != first) sheets_.clear();
  const auto last_unreduced = step.of(Quantity::kUnreducedGradient);
  for (const Observation& one : step.all) {
    const auto [name, scope] = v2_place_of(one);
    const auto found = config_.sections.find(name);
    if (found == config_.sections.end()) continue;
    const MonitorV2Config::Section& section = found->second;
    const auto last = last_unreduced.find(one.name);
    const bool is_unreduced = one.quantity == Quantity::kUnreducedGradient;
    if ((is_unreduced && !section.by_micro_step && last->second != &one) ||
        (name == "cc" && one.is_input() && !section.has_inputs) ||
        (!section.targets.empty() &&
         !contains_any(one.name.substr(0, one.name.find(':')), section.targets)))
      continue;
    const int64_t counted = last != last_unreduced.end() ? last->second->micro_step + 1 : 1;
    add_row(name, scope, one, step,
            is_unreduced && section.by_micro_step
                ? one.micro_step + 1
                : section.micro_steps.value_or(micro_steps_.value_or(counted)));
  }
  for (const auto& [section, sheet] : sheets_) sheet->finish();
}

}  // namespace numprobe::msprobe
