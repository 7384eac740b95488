#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <string>

#include "base/progress.h"

namespace numprobe {

// Appears on a terminal's standard error once the work has taken a while, and is erased at the end.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (shown_percent_ >= 0) std::fputs("\r\033[K", stderr);
  }

  Progress callback() {
    if (isatty(STDERR_FILENO) == 0) return {};
    return [this](double done) { update(static_cast<int>(100 * done)); };
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kDelay{300};
  static constexpr size_t kWidth = 40;

  void update(int percent) {
    if (percent == shown_percent_ || Clock::now() - start_ < kDelay) return;
    shown_percent_ = percent;
    std::string bar(static_cast<size_t>(percent) * kWidth / 100, '#');
    bar.resize(kWidth, ' ');
    std::fprintf(stderr, "\r[%s] %3d%%", bar.c_str(), percent);
  }

  Clock::time_point start_ = Clock::now();
  int shown_percent_ = -1;
};

}  // namespace numprobe
