#include "base/workers.h"

#include <dlfcn.h>
#include <sched.h>

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace numprobe {
namespace {

class ThreadPool final : public Workers {
 public:
  explicit ThreadPool(size_t threads) : size_(threads) {}

  ~ThreadPool() override {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    work_ready_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  void run(size_t count, const Task& task) override {
    std::unique_lock lock(mutex_);
    while (threads_.size() + 1 < std::min(size_, count)) threads_.emplace_back([this] { serve(); });
    task_ = &task;
    next_ = 0;
    count_ = count;
    unfinished_ = count;
    if (count > 1) work_ready_.notify_all();
    drain(lock);
    work_done_.wait(lock, [this] { return unfinished_ == 0; });
  }

 private:
  void serve() {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      work_ready_.wait(lock, [this] { return stopping_ || next_ < count_; });
      drain(lock);
    }
  }

  void drain(std::unique_lock<std::mutex>& lock) {
    while (next_ < count_) {
      const size_t index = next_++;
      const Task& task = *task_;
      lock.unlock();
      task(index);
      lock.lock();
      if (--unfinished_ == 0) work_done_.notify_one();
    }
  }

  size_t size_;
  std::mutex mutex_;
  std::condition_variable work_ready_;
  std::condition_variable work_done_;
  const Task* task_ = nullptr;
  size_t next_ = 0;
  size_t count_ = 0;
  size_t unfinished_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

template <typename Function>
Function* loaded_symbol(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

// GCC's OpenMP entry point, which the LLVM and Intel runtimes export too.
class OpenMpTeam final : public Workers {
 public:
  [[nodiscard]] bool available() const { return parallel_ && member_ && members_; }

  void run(size_t count, const Task& task) override {
    if (count == 1) {
      task(0);
      return;
    }
    Loop loop{this, count, &task};
    parallel_(&run_share, &loop, 0, 0);
  }

 private:
  struct Loop {
    const OpenMpTeam* team;
    size_t count;
    const Task* task;
  };

  // Equal consecutive shares, as the framework deals them, find the data in the writer's cache.
  static void run_share(void* shared) {
    const Loop& loop = *static_cast<Loop*>(shared);
    const auto member = static_cast<size_t>(loop.team->member_());
    const auto members = static_cast<size_t>(loop.team->members_());
    const size_t end = loop.count * (member + 1) / members;
    for (size_t index = loop.count * member / members; index < end; ++index) (*loop.task)(index);
  }

  using Parallel = void(void (*)(void*), void*, unsigned, unsigned);
  Parallel* parallel_ = loaded_symbol<Parallel>("GOMP_parallel");
  int (*member_)() = loaded_symbol<int()>("omp_get_thread_num");
  int (*members_)() = loaded_symbol<int()>("omp_get_num_threads");
};

size_t usable_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return 1;
  return static_cast<size_t>(CPU_COUNT(&cores));
}

}  // namespace

std::unique_ptr<Workers> make_thread_pool(size_t threads) {
  return std::make_unique<ThreadPool>(threads > 0 ? threads : usable_cores());
}

std::unique_ptr<Workers> borrow_framework_threads() {
  auto team = std::make_unique<OpenMpTeam>();
  if (team->available()) return team;
  return make_thread_pool();
}

}  // namespace numprobe
