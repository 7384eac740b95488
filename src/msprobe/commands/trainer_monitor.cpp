#include "msprobe/commands/trainer_monitor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <functional>
#include <ranges>

#include "base/file.h"
#include "base/json_option.h"
#include "base/json_writer.h"
#include "msprobe/commands/short_names.h"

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

void read_feature_targets(TrainerConfig& config, const Option& option) {
  constexpr std::array<std::string_view, 4> kHooks{
      "attention_hook", "linear_hook", "moe_router_weight_hook", "moe_router_logit_hook"};
  for (const auto& [hook, names] : option.members()) {
    if (std::ranges::count(kHooks, hook) == 0)
      option.refuse(fmt::format("'{}', not '{}'", fmt::join(kHooks, "' or '"), hook));
    config.feature_targets[std::string(hook)] = names.texts();
  }
}

void read_collectives(TrainerConfig& config, const Option& option) {
  for (const auto& [name, field] : option.members()) {
    if (name == "enable" || name == "cc_pre_hook" || name == "cc_log_only") {
      config.set(std::string(name), field.flag());
    } else if (name == "cc_codeline") {
      config.code_lines = field.texts();
    } else if (!field.is_off()) {
      config.warnings.push_back(
          fmt::format("the key '{}' is not known here, and is ignored.", name));
    }
  }
}

void read_key(TrainerConfig& config, std::string_view key, const Option& option) {
  constexpr std::array<std::string_view, 15> kSwitches{
      "xy_distribution", "all_xy",           "forward_only",         "backward_only",
      "wg_distribution", "monitor_mbs_grad", "param_distribution",   "mv_distribution",
      "mg_direction",    "dynamic_on",       "print_struct",         "stack_info",
      "squash_name",     "ur_distribution",  "recording_l2_features"};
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
    read_collectives(config, option);
  } else if (key == "append_output") {
    config.appended = option.texts();
    if (!config.appended.empty() && config.appended.size() != 2)
      option.refuse("two times, such as 'Dec03_21-34-40'");
  } else if (key == "l2_targets") {
    read_feature_targets(config, option);
  } else if (key == "sa_order") {
    std::string order = option.text();
    std::erase(order, ' ');
    if (order != "s,b,h,d" && order != "b,s,h,d") option.refuse("'s,b,h,d' or 'b,s,h,d'");
    config.set("batch_first", order.starts_with('b'));
  } else if (!option.is_off()) {
    config.warnings.push_back(fmt::format("the key '{}' is not known here, and is ignored.", key));
  }
}

// The module, parameter or collective.
std::string subject_of(const Observation& one) { return one.name.substr(0, one.name.find(':')); }

// ".output_1" for "fc:output.1", and nothing for "fc.weight:exp_avg".
std::string side_suffix(const Observation& one) {
  const size_t colon = one.name.find(':');
  if (one.quantity == Quantity::kMoment || colon == std::string::npos) return "";
  std::string side = one.name.substr(colon + 1);
  std::ranges::replace(side, '.', '_');
  return '.' + side;
}

bool is_adam_step(const Observation& one) {
  return one.name.ends_with(":adam_update") || one.name.ends_with(":adam_ratio");
}

// For ur_distribution: 30 bins from -1 to 1.
DistributionRequest adam_step_bins() {
  constexpr int kBinsPerSign = 15;
  DistributionRequest request;
  for (int i = -kBinsPerSign; i <= kBinsPerSign; ++i)
    request.bounds.push_back(static_cast<double>(i) / kBinsPerSign);
  return request;
}

// "0:fc" for "0:module.fc".
std::string without_wrappers(std::string target) {
  constexpr std::string_view kWrapper = "module.";
  const size_t start = target.find(':') + 1;
  while (target.substr(start).starts_with(kWrapper)) target.erase(start, kWrapper.size());
  return target;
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
  if (config.has("ur_distribution") && config.format != "tensorboard") {
    config.set("ur_distribution", false);
    config.warnings.emplace_back(
        "the key 'ur_distribution' has no effect: it needs the format 'tensorboard'.");
  }
  if (!config.has("recording_l2_features")) {
    config.feature_targets.clear();
  } else if (config.feature_targets.empty()) {
    config.warnings.emplace_back(
        "the key 'recording_l2_features' has no effect: l2_targets names no hook.");
  }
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
  watch_if(has("mv_distribution") || has("mg_direction") || has("ur_distribution"), "moments");
  watch_if(has("enable"), "communication");
  std::vector<std::string> patterns;
  for (std::string target : has("all_xy") ? std::vector<std::string>{} : targets) {
    const size_t colon = target.find(':');
    const std::string stage = !has_stages                  ? ""
                              : colon == std::string::npos ? "*."
                                                           : target.substr(0, colon) + '.';
    target.erase(0, colon + 1);
    patterns.push_back(stage + target);
    if (has("squash_name") && short_name("model." + target) == target)
      patterns.push_back(fmt::format("{}*.{}", stage, target));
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
    if (has("ur_distribution")) json.key("bounds").array(adam_step_bins().bounds);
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
      events_(folder_, {}),
      histograms_(folder_, adam_step_bins(), "ur_distribution") {}

std::pair<std::string, std::string> TrainerFiles::split_stage(const std::string& path) const {
  if (!has_stages_) return {"0", path};
  const size_t dot = path.find('.');
  return {path.substr(0, dot), dot == std::string::npos ? "" : path.substr(dot + 1)};
}

std::pair<std::string, std::string> TrainerFiles::shown_name(const std::string& path) const {
  auto shown = split_stage(path);
  if (const auto found = short_names_.find(path); found != short_names_.end())
    shown.second = found->second;
  return shown;
}

void TrainerFiles::learn_names(const std::vector<std::string>& modules_and_parameters) {
  if (!config_.has("squash_name")) return;
  std::set<std::pair<std::string, std::string>> taken;
  for (const std::string& path : modules_and_parameters) taken.insert(split_stage(path));
  for (const std::string& path : modules_and_parameters) {
    const auto [stage, name] = split_stage(path);
    if (taken.emplace(stage, short_name(name)).second) short_names_[path] = short_name(name);
  }
}

std::vector<std::string> TrainerFiles::hooks_of(const std::string& module) const {
  const auto is_named = [&](const std::string& given) {
    return std::ranges::any_of(
        std::array{split_stage(module), shown_name(module)}, [&](const auto& name) {
          const std::string whole = fmt::format("{}:{}", name.first, name.second);
          return given == whole || without_wrappers(given) == whole;
        });
  };
  std::vector<std::string> hooks;
  for (const auto& [hook, targets] : config_.feature_targets) {
    if (targets.empty() ? hook == "linear_hook" : std::ranges::any_of(targets, is_named))
      hooks.push_back(hook);
  }
  return hooks;
}

void TrainerFiles::add_features(const std::string& hook, const std::string& module,
                                std::optional<int64_t> micro_step, const Figures& figures) {
  features_.push_back({hook, module, micro_step, figures});
}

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
  if (!config_.has("mv_distribution") || is_adam_step(one)) return "";
  return is_first_moment(one) ? "exp_avg" : "exp_avg_sq";
}

double TrainerFiles::figure(const Observation& one, std::string_view op) const {
  const Summary& summary = one.summary;
  if (op == "nans") return static_cast<double>(summary.nans);
  return rounded(op == "zeros" ? one.share(one.distribution.tiny.empty() ? summary.zeros
                                                                         : one.distribution.tiny[0])
                               : plain_statistic(summary, op == "id" ? "mean" : op));
}

double TrainerFiles::rounded(double value) const {
  const double scale = std::pow(10, std::min<int64_t>(config_.ndigits, 30));
  return std::isfinite(value * scale) ? std::round(value * scale) / scale : value;
}

SheetFile& TrainerFiles::sheet_for(const std::string& prefix, int64_t step, bool with_micro_steps,
                                   const std::vector<std::string>& columns) {
  std::unique_ptr<SheetFile>& sheet = sheets_[prefix];
  if (sheet) return *sheet;
  const int64_t first = step - steps_ % config_.step_count_per_record * config_.step_interval;
  const int64_t last = first + (config_.step_count_per_record - 1) * config_.step_interval;
  std::vector<std::string> header{"vpp_stage", "name", "step"};
  if (with_micro_steps) header.emplace_back("micro_step");
  header.insert(header.end(), columns.begin(), columns.end());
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
  auto [stage, name] = one.quantity == Quantity::kCommunication
                           ? std::pair(std::string("0"), subject_of(one))
                           : shown_name(subject_of(one));
  // The model of a stage has no name of its own.
  name += side_suffix(one).erase(0, has_stages_ && name.empty() ? 1 : 0);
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
  if (config_.format != "csv") return;
  std::vector<std::string> columns = config_.ops;
  columns.insert(columns.end(), {"shape", "dtype"});
  sheet_for(prefix, step.step, has_micro_steps(prefix, config_), columns).add_row(row);
}

void TrainerFiles::add_row(const Features& features, const Observations& step) {
  const std::string& hook = features.hook;
  auto [stage, name] = shown_name(features.module);
  name += '.' + (hook.starts_with("moe_router") ? "moe_router" : hook.substr(0, hook.find('_')));
  std::vector<Cell> row{{stage}, {name}, {std::to_string(step.step)}};
  if (features.micro_step) row.push_back({std::to_string(*features.micro_step)});
  const std::string tag =
      fmt::format("{}:{}{}/rank{}/{}", stage, name,
                  features.micro_step ? ':' + row.back().text : "", step.rank, hook);
  Observation place;
  place.micro_step = features.micro_step.value_or(0);
  std::vector<std::string> columns;
  for (const auto& [column, value] : features.figures) {
    columns.push_back(column);
    row.push_back(Cell::of(rounded(value)));
    scalars_.emplace_back(fmt::format("{}_{}", tag, column), value);
    watch(tag, column, value, place, step);
  }
  ++calls_;
  if (config_.format == "csv")
    sheet_for(hook, step.step, features.micro_step.has_value(), columns).add_row(row);
}

void TrainerFiles::add_histograms(const Observations& step) {
  Observations chosen = step;
  std::erase_if(chosen.all, std::not_fn(is_adam_step));
  if (!chosen.all.empty()) histograms_.add(chosen);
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
    const auto gradient = gradients.find(subject_of(one));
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
  for (const Features& features : std::exchange(features_, {})) add_row(features, step);
  if (config_.has("ur_distribution")) add_histograms(step);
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
