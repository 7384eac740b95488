#include "monitor/health.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/shell_word.h"

namespace numprobe {
namespace {

void keep_earliest(Health& health, const std::vector<Alert>& alerts) {
  constexpr size_t kMostAlerts = 2000;
  if (alerts.empty()) return;
  health.alerts.insert(health.alerts.end(), alerts.begin(), alerts.end());
  std::ranges::stable_sort(health.alerts, is_earlier);
  if (health.alerts.size() <= kMostAlerts) return;
  health.more_alerts += static_cast<int64_t>(health.alerts.size() - kMostAlerts);
  health.alerts.resize(kMostAlerts);
}

void advise_on(Health& health, const Alert& first, const std::filesystem::path& run) {
  std::vector<std::string> recorded;
  if (std::filesystem::is_directory(run)) {
    for (const auto& entry : std::filesystem::directory_iterator(run)) {
      if (!traces_in(entry.path()).empty()) recorded.push_back(entry.path().string());
    }
  }
  if (!recorded.empty()) {
    health.advice.push_back(fmt::format("Operators were recorded: numprobe {} {}",
                                        first.kind == AlertKind::kNonFinite ? "nan" : "show",
                                        shell_word(std::ranges::min(recorded))));
  } else if (first.kind == AlertKind::kNonFinite && first.quantity >= Quantity::kGradient) {
    health.advice.push_back(
        fmt::format("It may have spread from elsewhere. Run it again under `numprobe run --steps "
                    "{}` and ask `numprobe nan`, or watch activations too.",
                    first.step));
  } else if (first.kind <= AlertKind::kCollapse && first.quantity != Quantity::kUpdate) {
    health.advice.push_back(fmt::format(
        "To find the operator, run it again under `numprobe run --steps {}`.", first.step));
  }
  if (first.kind == AlertKind::kStill || first.kind == AlertKind::kDead) {
    health.advice.push_back(fmt::format(
        "If that is meant, monitor with `exclude`, or with ignore=\"{}\".", to_string(first.kind)));
  }
}

}  // namespace

std::string_view to_string(HealthVerdict verdict) {
  constexpr std::array kVerdicts{"healthy", "alerted", "inconclusive"};
  return kVerdicts[static_cast<size_t>(verdict)];
}

std::optional<Finding> Health::culprit() const {
  if (alerts.empty()) return std::nullopt;
  using enum Cause;
  constexpr std::array kCauses{kNonFinite,    kSpike,      kCollapse, kDeadGradient,
                               kNeverUpdated, kLostUpdate, kReplicas};
  Finding finding;
  finding.place = alerts[0].place();
  finding.cause = kCauses[static_cast<size_t>(alerts[0].kind)];
  finding.reason = alerts[0].reason;
  return finding;
}

HealthCheck::HealthCheck(const std::filesystem::path& path, NumberSet steps, NumberSet ranks)
    : run_(path),
      options_(MonitorOptions::of(run_)),
      steps_(std::move(steps)),
      ranks_(std::move(ranks)) {
  health_.run = path.string();
}

bool HealthCheck::is_being_written() const {
  return std::ranges::any_of(run_.traces(),
                             [](const auto& item) { return item.second.is_being_written(); });
}

std::vector<Alert> HealthCheck::read_on(bool waits, const Progress& progress) {
  run_.catch_up();
  std::vector<int64_t> numbers = run_.steps();
  std::erase_if(numbers, [&](int64_t number) {
    return number <= health_.last_step || !steps_.contains(number);
  });
  for (const auto& [rank, trace] : run_.traces()) {
    if (waits && trace.is_being_written())
      std::erase_if(numbers, [&](int64_t number) { return number > trace.last_finished_step(); });
  }
  std::vector<Alert> alerts;
  for (size_t i = 0; i < numbers.size(); ++i) {
    const std::vector<Alert> own = read_step(numbers[i]);
    keep_earliest(health_, own);
    if (waits) alerts.insert(alerts.end(), own.begin(), own.end());
    if (progress) progress(static_cast<double>(i + 1) / static_cast<double>(numbers.size()));
  }
  std::ranges::stable_sort(alerts, is_earlier);
  return alerts;
}

std::vector<Alert> HealthCheck::read_step(int64_t number) {
  std::vector<Alert> alerts;
  for (const auto& [rank, trace] : run_.traces()) {
    if (!ranks_.contains(rank) || !trace.has_step(number)) continue;
    const Observations step = observations_in(trace.load(number));
    for (Alert& alert : rules_.try_emplace(rank, options_.alerts).first->second.add(step))
      alerts.push_back(std::move(alert));
    if (run_.traces().size() > 1) drift_.add(step);
    for (const Listener& listener : listeners_) listener(step);
    health_.tensors += std::ssize(step.all);
    if (step.is_skipped && (skipped_.empty() || skipped_.back() != number))
      skipped_.push_back(number);
  }
  for (Alert& alert : drift_.end_step()) {
    if (!options_.alerts.ignored.contains(alert.kind)) alerts.push_back(std::move(alert));
  }
  ++health_.steps;
  health_.last_step = number;
  return alerts;
}

void HealthCheck::add_notes(Health& health) const {
  if (is_being_written()) health.notes.emplace_back("The run is still being written.");
  for (std::string& caveat : run_.caveats()) {
    if (!is_being_written() || caveat.find("still running") == std::string::npos)
      health.notes.push_back(std::move(caveat));
  }
  if (!skipped_.empty()) {
    health.notes.push_back(fmt::format(
        "The optimizer did not step in step {}, as when a gradient scaler finds NaN or Inf. "
        "Those gradients were not judged.",
        format_ranges(skipped_)));
  }
  if (drift_.lacks_replicas()) {
    health.notes.emplace_back(
        "No two ranks begin with the same weights, so drift was not looked for. If they are meant "
        "to be replicas, they differ from the start.");
  }
}

Health HealthCheck::result() const {
  Health health = health_;
  health.ranks = std::ssize(rules_);
  for (const auto& [rank, rules] : rules_) keep_earliest(health, rules.pending());
  add_notes(health);
  if (!health.alerts.empty()) {
    health.verdict = HealthVerdict::kAlerted;
    health.summary = fmt::format("The first alert is in step {}.", health.alerts[0].step);
    advise_on(health, health.alerts[0], run_.path());
  } else if (health.tensors == 0) {
    health.summary = fmt::format(
        "Nothing was monitored in the chosen steps (the run has steps {}). Did `include` match?",
        format_ranges(run_.steps()));
  } else if (std::ranges::any_of(run_.missing_ranks(),
                                 [&](int64_t rank) { return ranks_.contains(rank); })) {
    health.summary = "What was monitored raises no alert, but a rank is missing.";
  } else {
    health.verdict = HealthVerdict::kHealthy;
    health.summary = fmt::format("No alert up to step {}.", health.last_step.value_or(0));
  }
  return health;
}

}  // namespace numprobe
