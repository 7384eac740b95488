#pragma once

#include <cstdio>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "judge/step_context.h"

namespace numprobe {

// Keeps each rank's errors from one step to the next. Past a few MB they go to a temporary file, so
// that memory does not grow with the ranks. For any thread.
class CarriedErrorStore {
 public:
  using Both = std::pair<CarriedErrors, CarriedErrors>;  // Golden, target.

  void put(size_t rank, const Both& errors);
  Both take(size_t rank);

 private:
  struct Kept {
    std::string bytes;
    long offset = 0;
    size_t size = 0;  // In the file.
    size_t room = 0;
  };

  std::mutex mutex_;
  std::map<size_t, Kept> kept_;
  size_t in_memory_ = 0;
  long end_ = 0;
  std::unique_ptr<FILE, int (*)(FILE*)> file_{nullptr, &std::fclose};
};

}  // namespace numprobe
