#pragma once

#include <exception>
#include <vector>

#include "base/workers.h"

namespace numprobe {

// Like Workers::run(), for tasks that may throw. The exception of the lowest task comes out.
inline void in_parallel(Workers& workers, size_t count, const Workers::Task& task) {
  if (count == 1) return task(0);
  std::vector<std::exception_ptr> failures(count);
  workers.run(count, [&](size_t index) {
    try {
      task(index);
    } catch (...) {
      failures[index] = std::current_exception();
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace numprobe
