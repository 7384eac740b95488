#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

namespace numprobe {

// Threads that share a loop. One caller at a time; tasks must not throw.
class Workers {
 public:
  using Task = std::function<void(size_t)>;

  Workers() = default;
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  virtual ~Workers() = default;

  // Calls task(0) ... task(count - 1) and returns when all are done.
  virtual void run(size_t count, const Task& task) = 0;
};

// `threads` counts the caller; 0 means one for each core that the process may use.
std::unique_ptr<Workers> make_thread_pool(size_t threads = 0);

// The OpenMP team of the framework in this process, or a pool if there is none. The team's threads
// spin after each operator, so a pool of our own would have to fight them for the cores.
std::unique_ptr<Workers> borrow_framework_threads();

// Cuts a tensor into tasks by its size alone, so that results never depend on the thread count.
class TaskSplit {
 public:
  explicit TaskSplit(int64_t elements) : elements_(elements) {
    const int64_t tasks = std::clamp<int64_t>(elements / (2 * kGrain) * 2, 1, kMostTasks);
    per_task_ = std::max<int64_t>((elements / tasks + kAlignment) / kAlignment * kAlignment, 1);
  }

  [[nodiscard]] size_t tasks() const {
    return static_cast<size_t>((elements_ + per_task_ - 1) / per_task_);
  }
  [[nodiscard]] int64_t begin(size_t task) const {
    return std::min(static_cast<int64_t>(task) * per_task_, elements_);
  }
  [[nodiscard]] int64_t end(size_t task) const { return begin(task + 1); }

 private:
  static constexpr int64_t kGrain = 32768;
  static constexpr int64_t kMostTasks = 64;
  static constexpr int64_t kAlignment = 64;

  int64_t elements_;
  int64_t per_task_;
};

}  // namespace numprobe
