#include "monitor/control.h"

#include <fmt/format.h>

#include <fstream>

#include "base/file.h"

namespace numprobe {

bool MonitorControl::is_paused() const {
  std::error_code ignored;
  return std::filesystem::exists(paused_, ignored);
}

void MonitorControl::set_paused(bool is_paused) const {
  if (is_paused) return write_output(paused_, "");
  std::filesystem::remove(paused_);
}

std::optional<StepRange> MonitorControl::steps_to_record(int64_t next) const {
  StepRange steps;
  const bool is_read = static_cast<bool>(std::ifstream(request_) >> steps.first >> steps.last);
  if (is_read && steps.first < 0) ask_to_record(steps = {next + 1, next + steps.last});
  return is_read ? std::optional(steps) : std::nullopt;
}

void MonitorControl::ask_to_record(StepRange steps) const {
  write_output(request_, fmt::format("{} {}\n", steps.first, steps.last));
}

void MonitorControl::clear() const {
  std::error_code ignored;
  std::filesystem::remove(paused_, ignored);
  std::filesystem::remove(request_, ignored);
}

}  // namespace numprobe
