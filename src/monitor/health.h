// Reads a monitored run, also while it is being written.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "monitor/drift.h"
#include "monitor/monitor_options.h"
#include "result/comparison.h"

namespace numprobe {

enum class HealthVerdict : uint8_t { kHealthy, kAlerted, kInconclusive };

std::string_view to_string(HealthVerdict verdict);

struct Health {
  std::string run;
  HealthVerdict verdict = HealthVerdict::kInconclusive;
  std::string summary;
  std::vector<Alert> alerts;  // The earliest first.
  int64_t more_alerts = 0;
  int64_t steps = 0;
  int64_t ranks = 0;
  int64_t tensors = 0;
  std::optional<int64_t> last_step;
  std::vector<std::string> notes;
  std::vector<std::string> advice;

  [[nodiscard]] std::optional<Finding> culprit() const;
};

class HealthCheck {
 public:
  using Listener = std::function<void(const Observations&)>;

  // Throws Error if `path` is no monitored run.
  HealthCheck(const std::filesystem::path& path, NumberSet steps, NumberSet ranks);

  [[nodiscard]] const MonitorOptions& options() const { return options_; }
  void listen(Listener listener) { listeners_.push_back(std::move(listener)); }

  // Takes in the steps that are new, and returns their alerts. With `waits`, a step is left for
  // later until all ranks that are still writing have finished it.
  std::vector<Alert> read_on(bool waits, const Progress& progress);
  [[nodiscard]] bool is_being_written() const;
  [[nodiscard]] Health result() const;

 private:
  std::vector<Alert> read_step(int64_t number);
  void add_notes(Health& health) const;

  Run run_;
  MonitorOptions options_;
  NumberSet steps_;
  NumberSet ranks_;
  std::vector<Listener> listeners_;
  std::map<int, AlertRules> rules_;
  DriftWatch drift_;
  Health health_;
  std::vector<int64_t> skipped_;
};

}  // namespace numprobe
