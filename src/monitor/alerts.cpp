#include "monitor/alerts.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace numprobe {
namespace {

constexpr size_t kRecentSteps = 20;
constexpr size_t kLeastHistory = 5;
// A warm-up, an expert without tokens or a layer behind a zero weight may idle for a few steps.
constexpr int64_t kPatience = 5;
constexpr int64_t kShortestRun = 3;
constexpr double kMostLost = 0.5;
// Of the usual size: a gradient that should be zero, as that of a key's bias.
constexpr double kAllRounding = 1e-4;

template <typename Numbers>
double median_of(const Numbers& numbers) {
  std::vector<double> sorted(numbers.begin(), numbers.end());
  const auto middle = sorted.begin() + std::ssize(sorted) / 2;
  std::ranges::nth_element(sorted, middle);
  return sorted.empty() ? 0 : *middle;
}

void remember(std::deque<double>& recent, double number) {
  recent.push_back(number);
  if (recent.size() > kRecentSteps) recent.pop_front();
}

Alert alert_on(AlertKind kind, const Observations& step, const Observation& one,
               std::string reason = {}) {
  return {kind,         step.step, step.rank,         one.micro_step,
          one.quantity, one.name,  std::move(reason), static_cast<double>(&one - step.all.data())};
}

std::string subject_of(const Alert& alert) {
  std::string quantity(to_string(alert.quantity));
  std::ranges::replace(quantity, '_', ' ');
  return fmt::format("The {} of {}", quantity, alert.name);
}

bool is_gradient(Quantity quantity) {
  return quantity >= Quantity::kActivationGradient && quantity <= Quantity::kGradient;
}

std::string why_not_updated(const Observation& weight) {
  if (weight.has(kFrozen)) return "it is frozen (it requires no gradient)";
  if (weight.has(kUnoptimized)) return "the optimizer was not given it";
  return weight.rate == 0 ? "its learning rate is 0" : "the optimizer leaves its bits as they are";
}

}  // namespace

Place Alert::place() const {
  Place place;
  place.step = step;
  place.rank = rank;
  place.phase = quantity <= Quantity::kActivation ? Phase::kForward
                : is_gradient(quantity)           ? Phase::kBackward
                                                  : Phase::kOptimizer;
  place.op = to_string(quantity);
  const std::string subject = name.substr(0, name.find(':'));
  if (quantity == Quantity::kCommunication) {
    place.op = subject;
  } else if (quantity == Quantity::kActivation || quantity == Quantity::kActivationGradient) {
    place.module = subject;
  } else {
    place.parameter = subject;
    if (const size_t dot = subject.rfind('.'); dot != std::string::npos)
      place.module = subject.substr(0, dot);
  }
  return place;
}

bool is_earlier(const Alert& a, const Alert& b) {
  const auto key = [](const Alert& alert) {
    const bool is_of_pass = alert.quantity <= Quantity::kCommunication;
    return std::tuple(alert.step, is_of_pass ? alert.micro_step : INT64_MAX, alert.quantity,
                      alert.kind, alert.order, alert.rank);
  };
  return key(a) < key(b);
}

std::vector<Alert> AlertRules::add(const Observations& step) {
  find_non_finite(step);
  if (!step.is_skipped && step.is_finished) {
    ++steps_;
    find_jumps(step);
    find_idle(step);
  }
  std::erase_if(raised_, [&](const Alert& alert) { return options_.ignored.contains(alert.kind); });
  std::ranges::stable_sort(raised_, is_earlier);
  return std::exchange(raised_, {});
}

void AlertRules::find_non_finite(const Observations& step) {
  std::set<Key> now;
  bool starts_at_input = false;
  for (const Observation& one : step.all) {
    const Summary& summary = one.summary;
    // Minus infinity in an activation is a mask.
    const bool may_mask =
        one.quantity == Quantity::kActivation || one.quantity == Quantity::kCommunication;
    const int64_t infs = summary.positive_infs + (may_mask ? 0 : summary.negative_infs);
    if (summary.nans + infs == 0 || one.is_carried) continue;
    if (step.is_skipped && is_gradient(one.quantity)) continue;
    starts_at_input = starts_at_input || (now.empty() && one.is_input());
    const Key key(one.quantity, one.name);
    if (!now.insert(key).second || non_finite_.contains(key)) continue;
    Alert alert = alert_on(AlertKind::kNonFinite, step, one);
    alert.reason = fmt::format("{} holds {} NaN and {} Inf among {} elements.", subject_of(alert),
                               summary.nans, infs, summary.count);
    // A later stage of a pipeline only gets it from another.
    if (starts_at_input) alert.order += static_cast<double>(kMaxSlots);
    raised_.push_back(std::move(alert));
  }
  non_finite_ = std::move(now);
}

void AlertRules::find_jumps(const Observations& step) {
  // Of several micro-steps the largest counts.
  std::map<std::pair<Quantity, std::string_view>, const Observation*> largest;
  std::map<Quantity, std::vector<double>> sizes;
  for (const Observation& one : step.all) {
    if (!is_inexact(one.dtype) || one.summary.non_finite() > one.summary.negative_infs) continue;
    if (one.quantity == Quantity::kWeight && one.update > 0) {
      Alert alert = alert_on(AlertKind::kSpike, step, one);
      alert.quantity = Quantity::kUpdate;
      judge_jump(std::move(alert), one, *one.update, 0);
    } else if (one.quantity >= Quantity::kActivation && one.quantity <= Quantity::kGradient &&
               one.quantity != Quantity::kCommunication && one.summary.norm > 0) {
      const Observation*& known = largest[{one.quantity, one.name}];
      if (known == nullptr || one.summary.rms() > known->summary.rms()) known = &one;
      sizes[one.quantity].push_back(one.summary.rms());
    }
  }

  std::map<Quantity, double> floors;
  for (const auto& [quantity, all] : sizes) floors[quantity] = kAllRounding * median_of(all);
  for (const auto& [key, one] : largest)
    judge_jump(alert_on(AlertKind::kSpike, step, *one), *one, one->summary.rms(),
               floors[key.first]);
}

// Sizes are judged as logarithms, by their median and by how widely they scatter anyway.
void AlertRules::judge_jump(Alert alert, const Observation& one, double size, double floor) {
  constexpr double kDeviations = 9;  // Median ones: six of a normal distribution's standard ones.
  constexpr int64_t kFewElements = 16;
  History& history = histories_[{alert.quantity, alert.name}];
  const std::deque<double>& recent = history.logarithms;
  const double usual = median_of(recent);
  std::vector<double> deviations;
  deviations.reserve(recent.size());
  for (const double past : recent) deviations.push_back(std::abs(past - usual));
  const double scatter = kDeviations * median_of(deviations);
  const double factor = std::log(options_.spike) * (one.summary.count < kFewElements ? 2 : 1);
  const double now = std::log(size);
  const bool can_judge = recent.size() >= kLeastHistory && std::max(size, std::exp(usual)) > floor;
  bool is_spike =
      can_judge && now - usual > std::max(factor, scatter) && now > std::ranges::max(recent);
  // A schedule may cut the updates at any time.
  const bool is_collapse = can_judge && alert.quantity != Quantity::kUpdate &&
                           usual - now > std::max(2 * factor, scatter) &&
                           now < std::ranges::min(recent) - factor;
  // An expert that gets few tokens has a tiny gradient for a step or two.
  if (is_collapse && !history.is_alarmed) {
    if (history.collapsed.empty()) history.collapse_step = alert.step;
    history.collapsed.push_back(now);
    if (std::ssize(history.collapsed) < kPatience) return;
    alert.step = history.collapse_step;
  }
  std::string cause;
  if (alert.quantity == Quantity::kUpdate && one.rate > 0) {
    std::deque<double>& rates = rates_[alert.name];
    const double rise = rates.empty() ? 1 : *one.rate / std::ranges::max(rates);
    if (rise > std::sqrt(options_.spike) && now > recent.back() + std::log(rise) / 2) {
      is_spike = true;
      cause =
          fmt::format(" The learning rate jumped from {:.3g} to {:.3g}.", rates.back(), *one.rate);
    }
    remember(rates, *one.rate);
  }
  if ((is_spike || is_collapse) && !history.is_alarmed) {
    alert.kind = is_spike ? AlertKind::kSpike : AlertKind::kCollapse;
    alert.reason = fmt::format("{} is {:.3g} times its usual size in the last {} steps.{}",
                               subject_of(alert), std::exp(now - usual), recent.size(), cause);
    // Parameters are read all at once, so the worst of them stands first.
    if (alert.quantity >= Quantity::kGradient) alert.order = -std::abs(now - usual);
    raised_.push_back(std::move(alert));
  }
  history.is_alarmed = is_spike || is_collapse;
  for (const double collapsed : std::exchange(history.collapsed, {}))
    remember(history.logarithms, collapsed);
  remember(history.logarithms, now);
}

void AlertRules::find_idle(const Observations& step) {
  earlier_streaks_ = std::exchange(streaks_, {});
  const auto gradients = step.of(Quantity::kGradient);
  std::vector<double> sizes;
  sizes.reserve(gradients.size());
  for (const auto& [name, gradient] : gradients) sizes.push_back(gradient->summary.rms());
  const double floor = kAllRounding * median_of(sizes);
  for (const Observation& one : step.all) {
    const auto idle = [&](AlertKind kind, Quantity quantity, std::string reason, int64_t patience) {
      Alert alert = alert_on(kind, step, one, std::move(reason));
      alert.quantity = quantity;
      extend(std::move(alert), patience);
    };
    using enum AlertKind;
    if (one.summary.count == 0) continue;
    // A rank's shard of an embedding may well get no token.
    if (one.quantity == Quantity::kGradient && one.summary.zeros == one.summary.count && !one.shard)
      idle(kDead, one.quantity, fmt::format("The gradient of {} is all zeros.", one.name),
           kPatience);
    if (one.quantity != Quantity::kWeight || !one.update || one.summary.non_finite() > 0) continue;
    const auto gradient = gradients.find(one.name);
    const bool is_trained = !one.has(kFrozen) && !one.has(kUnoptimized);
    const auto rates = rates_.find(one.name);
    const bool is_warming_up =
        one.rate > 0 && (rates == rates_.end() || one.rate > rates->second.back());
    if (one.lost > kMostLost && is_trained && !one.has(kCompensated) && one.rate != 0) {
      idle(kLost, Quantity::kUpdate,
           fmt::format("{:.0f}% of the elements of {} have a gradient and do not move: {} rounds "
                       "their updates away. Keep the weights, or a master copy, in float32.",
                       100 * *one.lost, one.name, info(one.dtype).name),
           kPatience);
    } else if (*one.update > 0) {
      continue;
    } else if (is_trained && !gradients.empty() && gradient == gradients.end()) {
      idle(kDead, Quantity::kGradient,
           fmt::format("{} gets no gradient, and so is never updated.", one.name), kPatience);
    } else if (!is_trained || (!is_warming_up && (gradient == gradients.end() ||
                                                  gradient->second->summary.rms() > floor))) {
      idle(kStill, Quantity::kUpdate,
           fmt::format("{} is never updated: {}.", one.name, why_not_updated(one)),
           one.has(kFrozen) ? 1 : kPatience);
    }
  }
}

void AlertRules::extend(Alert alert, int64_t patience) {
  const std::pair key(alert.kind, alert.name);
  const auto earlier = earlier_streaks_.find(key);
  Streak& streak = streaks_[key] =
      earlier != earlier_streaks_.end() ? std::move(earlier->second) : Streak{std::move(alert)};
  if (streak.length >= kPatience) return;
  if (++streak.length < patience) return;
  streak.length = kPatience;
  raised_.push_back(streak.alert);
}

std::vector<Alert> AlertRules::pending() const {
  std::vector<Alert> alerts;
  for (const auto& [key, streak] : streaks_) {
    if (steps_ >= kShortestRun && steps_ < kPatience && streak.length == steps_ &&
        !options_.ignored.contains(key.first))
      alerts.push_back(streak.alert);
  }
  return alerts;
}

}  // namespace numprobe
