// A store through a shared mapping raises SIGBUS once another program has cut the file short.
#pragma once

#include <cstddef>
#include <span>

namespace numprobe {

// While it lives, such a fault on this thread puts private memory in the mapping's place, and the
// program goes on. Any other SIGBUS goes to the handler that was there before.
class GuardedStore {
 public:
  // For each new mapping, as others replace signal handlers too: Python's faulthandler does.
  static void prepare();

  explicit GuardedStore(std::span<std::byte> mapping);
  GuardedStore(const GuardedStore&) = delete;
  GuardedStore& operator=(const GuardedStore&) = delete;
  ~GuardedStore();

  [[nodiscard]] bool has_failed() const;

 private:
  friend struct BusErrorHandler;

  std::span<std::byte> mapping_;
  volatile bool has_failed_ = false;
};

}  // namespace numprobe
