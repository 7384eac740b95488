#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "monitor/observation.h"
#include "result/finding.h"

namespace numprobe {

enum class AlertKind : uint8_t { kNonFinite, kSpike, kCollapse, kDead, kStill, kLost, kDrift };

inline constexpr std::array<std::string_view, 7> kAlertNames{
    "non-finite", "spike", "collapse", "dead-gradient", "never-updated", "lost-update", "replicas"};

constexpr std::string_view to_string(AlertKind kind) {
  return kAlertNames[static_cast<size_t>(kind)];
}

struct AlertOptions {
  double spike = 10;
  std::set<AlertKind> ignored;
};

struct Alert {
  AlertKind kind = AlertKind::kNonFinite;
  int64_t step = 0;  // For something that lasts: where it began.
  int rank = 0;
  int64_t micro_step = 0;
  Quantity quantity = Quantity::kWeight;
  std::string name;
  std::string reason;
  double order = 0;  // Among the alerts of its step and quantity.

  [[nodiscard]] Place place() const;
};

// Whether `a` may be the cause of `b`.
bool is_earlier(const Alert& a, const Alert& b);

// Watches the steps of one rank, in memory that does not grow with their number. An alert comes
// once, when its condition begins.
class AlertRules {
 public:
  explicit AlertRules(AlertOptions options) : options_(std::move(options)) {}

  std::vector<Alert> add(const Observations& step);
  // What has held in every step of a run that is too short to have raised it.
  [[nodiscard]] std::vector<Alert> pending() const;

 private:
  struct History {
    std::deque<double> logarithms;
    bool is_alarmed = false;
    std::vector<double> collapsed;  // Held back until they prove to last.
    int64_t collapse_step = 0;
  };

  struct Streak {
    Alert alert;
    int64_t length = 0;
  };

  using Key = std::pair<Quantity, std::string>;

  void find_non_finite(const Observations& step);
  void find_jumps(const Observations& step);
  void judge_jump(Alert alert, const Observation& one, double size, double floor);
  void find_idle(const Observations& step);
  void extend(Alert alert, int64_t patience);

  AlertOptions options_;
  std::vector<Alert> raised_;
  std::set<Key> non_finite_;
  std::map<Key, History> histories_;
  std::map<std::string, std::deque<double>> rates_;
  std::map<std::pair<AlertKind, std::string>, Streak> streaks_;
  std::map<std::pair<AlertKind, std::string>, Streak> earlier_streaks_;
  int64_t steps_ = 0;
};

}  // namespace numprobe
