// Files in a run's folder through which its ranks, and the user, steer a monitor that is running.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace numprobe {

struct StepRange {
  int64_t first = 0;
  int64_t last = 0;
};

// The setters throw Error.
class MonitorControl {
 public:
  explicit MonitorControl(const std::filesystem::path& run)
      : paused_(std::filesystem::absolute(run) / "paused"),
        request_(std::filesystem::absolute(run) / "steps-to-record") {}

  [[nodiscard]] bool is_paused() const;
  void set_paused(bool is_paused) const;
  // The first rank to see a request for the next steps fixes their numbers for all.
  [[nodiscard]] std::optional<StepRange> steps_to_record(int64_t next) const;
  void ask_to_record_next(int64_t count) const { ask_to_record({-1, count}); }
  void ask_to_record(StepRange steps) const;
  void clear() const;

 private:
  std::filesystem::path paused_;
  std::filesystem::path request_;
};

}  // namespace numprobe
