#include "monitor/monitor_options.h"

#include "base/json_option.h"

namespace numprobe {
namespace {

std::set<Quantity> quantities_of(const Option& option) {
  using enum Quantity;
  constexpr std::array<std::string_view, 8> kWords{"activations",
                                                   "activation_gradients",
                                                   "unreduced_gradients",
                                                   "communication",
                                                   "gradients",
                                                   "moments",
                                                   "weights",
                                                   "all"};
  constexpr std::array kMeant{kActivation,    kActivationGradient, kUnreducedGradient,
                              kCommunication, kGradient,           kMoment,
                              kWeight};
  std::set<Quantity> quantities;
  for (const Option& item : option.items()) {
    const size_t choice = item.choice(kWords);
    if (choice == kMeant.size()) {
      quantities.insert(kMeant.begin(), kMeant.end());
    } else {
      quantities.insert(kMeant[choice]);
    }
  }
  if (quantities.empty()) option.refuse("at least one quantity");
  if (quantities.contains(kWeight)) quantities.insert(kInitialWeight);
  return quantities;
}

void set(MonitorOptions& options, std::string_view name, const Option& option) {
  // clang-format off
  // NOLINTBEGIN(readability-braces-around-statements)
  if (name == "watch")                 options.quantities = quantities_of(option);
  else if (name == "include")          options.include = option.texts();
  else if (name == "exclude")          options.exclude = option.texts();
  else if (name == "every")            options.every = option.count();
  else if (name == "bounds")           options.distribution.bounds = option.bounds();
  else if (name == "ranges")           options.distribution.ranges = option.flag();
  else if (name == "directions")       options.distribution.directions = option.flag();
  else if (name == "tiny")             options.distribution.tiny = option.positive();
  else if (name == "spike")            options.alerts.spike = option.positive();
  else if (name == "ignore")           for (const Option& item : option.items()) options.alerts.ignored.insert(static_cast<AlertKind>(item.choice(kAlertNames)));
  else if (name == "record_on_alert")  options.record_on_alert = option.count();
  else if (name == "every_from")       options.every_from = option.count();
  else if (name == "quiet")            options.quiet = option.flag();
  else if (name == "checksum")         options.checksum = option.flag();
  else if (name == "first_directions") options.first_directions = option.flag();
  else throw Error(fmt::format("There is no monitoring option '{}'.", name));
  // NOLINTEND(readability-braces-around-statements)
  // clang-format on
}

}  // namespace

MonitorOptions MonitorOptions::from_json(std::string_view json) {
  const rapidjson::Document document = parse_json(json);
  MonitorOptions options;
  for (const auto& [name, option] : Option("the monitor", document).members())
    set(options, name, option);
  if (options.every == 0) throw Error("every takes a number of steps, from 1.");
  if (options.alerts.spike <= 1) throw Error("spike takes a factor above 1.");
  return options;
}

MonitorOptions MonitorOptions::of(const Run& run) {
  if (!is_monitored(run)) {
    throw Error(fmt::format(
        "{} was not written by numprobe.monitor. `numprobe nan` and `compare` read recordings.",
        run.path().string()));
  }
  return from_json(run.first().fact("monitor"));
}

}  // namespace numprobe
