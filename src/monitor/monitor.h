#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "monitor/control.h"
#include "monitor/monitor_options.h"
#include "record/selection.h"

namespace numprobe {

// One process's side of monitoring: gathers a step's observations, and writes them when it ends.
class Monitor {
 public:
  using Listener = std::function<void(const Observations&)>;

  // Throws Error for options that are wrong.
  Monitor(Recorder& recorder, const std::filesystem::path& run, std::string_view options);

  [[nodiscard]] bool wants(Quantity quantity) const {
    return options_.quantities.contains(quantity);
  }
  bool wants(Quantity quantity, std::string_view name);

  // Nothing if the tensor has no elements to read.
  std::optional<Observation> measure(Quantity quantity, std::string name, const Operand& tensor);
  void add(Observation observation);

  // What the running step holds. It waits for a device.
  const Observations& so_far();

  void listen(Listener listener) { listener_ = std::move(listener); }
  // Takes effect when the next step begins, or at once if this one holds nothing yet.
  void pause(bool is_paused);
  void go_to_step(int64_t number);
  // Returns the steps to record whole, if the next one is among them.
  std::optional<StepRange> end_step(bool is_skipped);
  // Keeps what an unfinished step holds.
  void flush();

 private:
  void choose_step();
  [[nodiscard]] bool needs_elements() const {
    return !options_.distribution.is_empty() || options_.checksum;
  }
  void read_elements(Observation& one, const TensorView& elements) const;
  void collect(bool waits);
  void add_updates();
  void announce(const std::vector<Alert>& alerts);

  Recorder& recorder_;
  MonitorOptions options_;
  MonitorControl control_;
  NamePatterns include_;
  NamePatterns exclude_;
  AlertRules rules_;
  Listener listener_;
  DeviceQueue* queue_ = nullptr;
  Observations step_;
  std::map<uint64_t, size_t> awaited_;  // Places in the step, by ticket.
  std::map<std::tuple<Quantity, std::string, int64_t>, int64_t> occurrences_;
  std::map<std::string, Observation, std::less<>> last_weights_;  // Of the step before.
  bool is_paused_ = false;
  int warnings_ = 0;
  int requests_ = 0;
};

}  // namespace numprobe
