// Processes that run a framework's kernels, so that a crash or a hang ends only one worker.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "check/case_result.h"

namespace numprobe {

// A worker gets a socket as this descriptor. It writes the line "ready", and then answers each task
// that it reads with an outcome.
inline constexpr int kWorkerSocket = 3;

struct PoolWork {
  std::vector<std::vector<std::string>> commands;  // One for each worker.
  std::vector<std::string> tasks;
  std::chrono::duration<double> timeout;  // For one task.
  std::function<void(const CaseResult&)> take;
  std::function<void()> tick;  // Called at least ten times a second. It may throw.
};

// Throws Error if a worker cannot start.
void run_pool(const PoolWork& work);

}  // namespace numprobe
