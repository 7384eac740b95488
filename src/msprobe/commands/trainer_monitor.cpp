#include "msprobe/commands/trainer_monitor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <ranges>

#include "base/file.h"
#include "base/json_option.h"
#include "base/json_writer.h"

namespace numprobe::msprobe {
namespace {

constexpr size_t kMostAnomalies = 10'000;
constexpr std::array<std::string_view, 7> kTrainerOps{"norm",  "min",  "max", "mean",
                                                      "zeros", "nans", "id"};

void read_alert(TrainerConfig& config, const Option& alert) {
  for (const auto& [key, option] : alert.members()) {
    if (key == "dump" && option.flag()) config.switches.emplace("dump");
    for (const Option& rule : key == "rules" ? option.items() : std::vector<Option>{}) {
      size_t kind = 0;
      std::optional<double> threshold;
      for (const auto& [name, field] : rule.members()) {
        if (name == "rule_name")
          kind = field.choice(std::array<std::string_view, 2>{"AnomalyTurbulence", "AnomalyNan"});
        if (name != "args") continue;
        for (const auto& [argument, number] : field.members()) threshold = number.positive();
      }
      (kind == 0 ? config.turbulence : config.largest) = threshold.value_or(HUGE_VAL);
    }
  }
}

void read_key(TrainerConfig& config, std::string_view key, const Option& option) {
  constexpr std::array<std::string_view, 12> kSwitches{
      "xy_distribution", "all_xy",           "forward_only",       "backward_only",
      "wg_distribution", "monitor_mbs_grad", "param_distribution", "mv_distribution",
      "mg_direction",    "dynamic_on",       "print_struct",       "stack_info"};
  const std::map<std::string_view, int64_t*> counts{
      {"start_step", &config.start_step},
      {"step_interval", &config.step_interval},
      {"ndigits", &config.ndigits},
      {"collect_times", &config.collect_times},
      {"step_count_per_record", &config.step_count_per_record}};
  if (std::ranges::count(kSwitches, key) > 0) {
    if (option.flag()) config.switches.emplace(key);
  } else if (counts.contains(key)) {
    *counts.at(key) = std::min<int64_t>(option.count(), INT32_MAX);
  } else if (key == "targets") {
    for (const auto& [name, settings] : option.members()) config.targets.emplace_back(name);
  } else if (key == "ops") {
    config.set_ops(option.texts());
  } else if (key == "module_ranks") {
    for (const Option& rank : option.items()) config.ranks.push_back(std::to_string(rank.count()));
  } else if (key == "format") {
    constexpr std::array<std::string_view, 3> kFormats{"csv", "tensorboard", "api"};
    config.format = kFormats[option.choice(kFormats)];
  } else if (key == "eps") {
    config.eps = option.positive();
  } else if (key == "alert") {
    read_alert(config, option);
  } else if (key == "cc_distribution") {
    for (const auto& [name, field] : option.members()) {
      if (name == "enable" || name == "cc_pre_hook") {
        config.set(std::string(name), field.flag());
      } else if (!field.is_off()) {
        config.warnings.push_back(
            fmt::format("the key '{}' has no effect: all collectives are monitored.", name));
      }
    }
  } else if (key == "append_output") {
    config.appended = option.texts();
    if (!config.appended.empty() && config.appended.size() != 2)
      option.refuse("two times, such as 'Dec03_21-34-40'");
  } else if (key == "squash_name") {
    if (option.flag())
      config.warnings.emplace_back("the key 'squash_name' has no effect: names stay whole.");
  } else if (!option.is_off()) {
    config.warnings.push_back(fmt::format("the key '{}' is not known here, and is ignored.", key));
  }
}

// "fc.output_1" for "fc:output.1", and "fc.weight" for "fc.weight:exp_avg".
std::string trainer_name(const Observation& one) {
  const size_t colon = std::min(one.name.find(':'), one.name.size());
  if (one.quantity == Quantity::kMoment || colon == one.name.size())
    return one.name.substr(0, colon);
  std::string side = one.name.substr(colon + 1);
  std::ranges::replace(side, '.', '_');
  return one.name.substr(0, colon) + '.' + side;
}

bool has_micro_steps(const std::string& prefix, const TrainerConfig& config) {
  return prefix.starts_with("actv") ||
         (prefix == "grad_unreduced" && config.has("monitor_mbs_grad"));
}

}  // namespace

TrainerConfig TrainerConfig::read(const std::filesystem::path& path) {
  TrainerConfig config;
  read_input(path, [&](std::string_view text) {
    const rapidjson::Document document = parse_json(text);
    for (const auto& [key, option] : Option("the configuration", document).members())
      read_key(config, key, option);
    if (config.step_interval == 0 || config.step_count_per_record == 0)
      throw Error("step_interval and step_count_per_record take a number from 1.");
  });
  if (config.ops.empty()) config.ops = {"norm"};
  return config;
}

void TrainerConfig::set(const std::string& key, bool is_on) {
  switches.erase(key);
  if (is_on) switches.insert(key);
}

void TrainerConfig::set_ops(const std::vector<std::string>& names) {
  std::vector<std::string> chosen;
  for (const std::string& name : names) {
    chosen.push_back(lowercase(name));
    if (std::ranges::count(kTrainerOps, chosen.back()) == 0)
      throw Error(fmt::format("ops takes '{}', not '{}'.", fmt::join(kTrainerOps, "' or '"), name));
  }
  ops = chosen.empty() ? std::vector<std::string>{"norm"} : std::move(chosen);
}

std::string TrainerConfig::monitor_options(int64_t step, bool has_stages) const {
  std::vector<std::string_view> watched{"gradients"};
  const auto watch_if = [&](bool is_wanted, std::string_view word) {
    if (is_wanted) watched.push_back(word);
  };
  watch_if(has("xy_distribution") && !has("backward_only"), "activations");
  watch_if(has("xy_distribution") && !has("forward_only"), "activation_gradients");
  watch_if(has("wg_distribution"), "unreduced_gradients");
  watch_if(has("param_distribution"), "weights");
  watch_if(has("mv_distribution") || has("mg_direction"), "moments");
  watch_if(has("enable"), "communication");
  std::vector<std::string> patterns;
  for (std::string target : has("all_xy") ? std::vector<std::string>{} : targets) {
    const size_t colon = target.find(':');
    const std::string stage = !has_stages                  ? ""
                              : colon == std::string::npos ? "*."
                                                           : target.substr(0, colon) + '.';
    target.erase(0, colon + 1);
    patterns.push_back(stage + target);
    while (target.starts_with("module."))
      patterns.push_back(stage + target.erase(0, target.find('.') + 1));
  }
  const int64_t first = std::max(start_step, step);
  JsonWriter json;
  json.object([&] {
    json.key("watch").array(watched);
    json.key("include").array(patterns);
    json.key("steps").value(fmt::format(
        "{}-{}", first, first + std::max<int64_t>(collect_times - 1, 0) * step_interval));
    json.key("ranks").value(fmt::format("{}", fmt::join(ranks, ",")));
    json.key("every").value(step_interval);
    json.key("every_from").value(first);
    json.key("directions").value(has("mg_direction"));
    json.key("first_directions").value(has("mg_direction"));
    if (std::ranges::count(ops, "zeros") > 0) json.key("tiny").value(eps);
    json.key("quiet").value(true);
  });
  return json.text();
}

TrainerFiles::TrainerFiles(TrainerConfig config, std::filesystem::path folder, bool has_stages,
                           std::string dtypes)
    : config_(std::move(config)),
      folder_(std::move(folder)),
      has_stages_(has_stages),
      dtypes_(std::move(dtypes)),
      events_(folder_, {}) {}

std::string TrainerFiles::prefix_of(const Observation& one) const {
  using enum Quantity;
  // clang-format off
  switch (one.quantity) {
    case kInitialWeight:      return "param_origin";
    case kWeight:             return "param_updated";
    case kActivation:         return "actv";
    case kActivationGradient: return "actv_grad";
    case kUnreducedGradient:  return "grad_unreduced";
    case kGradient:           return config_.has("wg_distribution") ? "grad_reduced" : "";
    case kCommunication:      return !one.is_input() || config_.has("cc_pre_hook") ? "other" : "";
    default:                  break;
  }
  // clang-format on
  return !config_.has("mv_distribution") ? "" : is_first_moment(one) ? "exp_avg" : "exp_avg_sq";
}

double TrainerFiles::figure(const Observation& one, std::string_view op) const {
  const Summary& summary = one.summary;
  if (op == "nans") return static_cast<double>(summary.nans);
  const double scale = std::pow(10, std::min<int64_t>(config_.ndigits, 30));
  const double value =
      op == "zeros"
          ? one.share(one.distribution.tiny.empty() ? summary.zeros : one.distribution.tiny[0])
          : plain_statistic(summary, op == "id" ? "mean" : op);
  return std::isfinite(value * scale) ? std::round(value * scale) / scale : value;
}

SheetFile& TrainerFiles::sheet_for(const std::string& prefix, int64_t step) {
  std::unique_ptr<SheetFile>& sheet = sheets_[prefix];
  if (sheet) return *sheet;
  const int64_t first = step - steps_ % config_.step_count_per_record * config_.step_interval;
  const int64_t last = first + (config_.step_count_per_record - 1) * config_.step_interval;
  std::vector<std::string> header{"vpp_stage", "name", "step"};
  if (has_micro_steps(prefix, config_)) header.emplace_back("micro_step");
  header.insert(header.end(), config_.ops.begin(), config_.ops.end());
  header.insert(header.end(), {"shape", "dtype"});
  sheet = SheetFile::create_csv(folder_ / fmt::format("{}_{}-{}.csv", prefix, first, last), header);
  return *sheet;
}

void TrainerFiles::configure(TrainerConfig config) {
  if (config.ops != config_.ops) steps_ = 0;
  config_ = std::move(config);
}

TrainerFiles::Metrics TrainerFiles::metrics_of(const Observations& step) const {
  Metrics metrics;
  for (const Observation& one : step.all) {
    const std::string prefix = prefix_of(one);
    if (prefix.empty()) continue;
    auto& figures = metrics[prefix][label_of(prefix, one, step.rank).tag];
    for (const std::string& op : config_.ops) figures[op] = figure(one, op);
  }
  return metrics;
}

TrainerFiles::Label TrainerFiles::label_of(const std::string& prefix, const Observation& one,
                                           int rank) const {
  std::string name = trainer_name(one);
  std::string stage = "0";
  if (has_stages_ && one.quantity != Quantity::kCommunication) {
    stage = name.substr(0, name.find('.'));
    name.erase(0, stage.size() + 1);
  }
  const std::string micro_step =
      has_micro_steps(prefix, config_) ? fmt::format(":{}", one.micro_step) : "";
  return {stage, name, fmt::format("{}:{}{}/rank{}/{}", stage, name, micro_step, rank, prefix)};
}

void TrainerFiles::add_row(const std::string& prefix, const Observation& one,
                           const Observations& step) {
  const auto [stage, name, tag] = label_of(prefix, one, step.rank);
  std::vector<Cell> row{{stage}, {name}, {std::to_string(step.step)}};
  if (has_micro_steps(prefix, config_)) row.push_back({std::to_string(one.micro_step)});
  for (const std::string& op : config_.ops) {
    const double value = figure(one, op);
    row.push_back(op == "nans" ? Cell{std::to_string(one.summary.nans)} : Cell::of(value));
    scalars_.emplace_back(fmt::format("{}_{}", tag, op), value);
    watch(tag, op, value, one, step);
  }
  ++calls_;
  row.push_back({to_string(Scalar(one.shape))});
  row.push_back({dtypes_ + std::string(info(one.dtype).name)});
  if (config_.format == "csv") sheet_for(prefix, step.step).add_row(row);
}

void TrainerFiles::watch(const std::string& tag, std::string_view op, double value,
                         const Observation& one, const Observations& step) {
  constexpr double kDecay = 0.99;
  std::string rule;
  if (config_.largest && !(std::abs(value) <= *config_.largest)) rule = "AnomalyNan";
  if (config_.turbulence && (op == "norm" || op == "mean") && std::isfinite(value)) {
    double& average = averages_.try_emplace(tag + std::string(op), std::abs(value)).first->second;
    if (std::abs(value) > (1 + *config_.turbulence) * average) rule = "AnomalyTurbulence";
    average = kDecay * average + (1 - kDecay) * std::abs(value);
  }
  if (rule.empty() || anomalies_.size() >= kMostAnomalies) return;
  JsonWriter json;
  json.object([&] {
    json.key(fmt::format("{}_step_{}_call_{}", tag, step.step, calls_)).object([&] {
      json.key("rank").value(step.rank);
      json.key("step").value(step.step);
      json.key("micro_step").value(one.micro_step);
      json.key("pp_stage").value(0);
      json.key("vpp_stage").value(number_after("", tag.substr(0, tag.find(':'))).value_or(0));
      json.key("call_id").value(calls_);
      json.key("tag_name").value(tag);
      json.key("message").value(
          fmt::format("{}: the {} of {} is {} in step {}.", rule, op, tag, value, step.step));
      json.key("group_mates").array(std::array{step.rank});
    });
  });
  const std::string text = json.text();
  anomalies_[fmt::format("{:012} {:09}", step.step, calls_)] = text.substr(2, text.size() - 5);
}

void TrainerFiles::add(const Observations& step) {
  if (steps_ % config_.step_count_per_record == 0) sheets_.clear();
  const size_t earlier_anomalies = anomalies_.size();
  const auto last_unreduced = step.of(Quantity::kUnreducedGradient);
  const auto gradients = step.of(Quantity::kGradient);
  calls_ = 0;
  for (const Observation& one : step.all) {
    const std::string prefix = prefix_of(one);
    const bool is_superseded = prefix == "grad_unreduced" && !config_.has("monitor_mbs_grad") &&
                               last_unreduced.at(one.name) != &one;
    if (!prefix.empty() && !is_superseded) add_row(prefix, one, step);
    const auto gradient = gradients.find(trainer_name(one));
    if (!config_.has("mg_direction") || !is_first_moment(one) || gradient == gradients.end())
      continue;
    Observation agreement;
    agreement.name = gradient->first;
    agreement.dtype = DType::kFloat32;
    Summary& share = agreement.summary;
    share.count = 1;
    share.min = share.max = share.mean = share.norm =
        sign_agreement(one.distribution, gradient->second->distribution, one.summary.count);
    add_row("other", agreement, step);
  }
  ++steps_;
  last_step_ = step;
  for (const auto& [prefix, sheet] : sheets_) sheet->finish();
  if (config_.format == "tensorboard") events_.add_scalars(step.rank, step.step, scalars_);
  scalars_.clear();
  if (!config_.has("dump") || anomalies_.size() == earlier_anomalies) return;
  const std::filesystem::path folder =
      folder_.parent_path() / fmt::format("anomaly_detected/rank{}", step.rank);
  std::filesystem::create_directories(folder);
  write_output(folder / "anomaly.json",
               fmt::format("{{\n{}\n}}\n", fmt::join(anomalies_ | std::views::values, ",\n")));
}

}  // namespace numprobe::msprobe
