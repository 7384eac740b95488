#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>

#include "msprobe/dump/dump_file.h"
#include "msprobe/dump/leaf_values.h"

namespace numprobe {

// Lets threads that want the same dump at the same time parse it once. It keeps none alive.
class DumpCache {
 public:
  std::shared_ptr<const MsprobeDump> read(const std::filesystem::path& file) {
    std::unique_lock all(mutex_);
    Slot& slot = slots_[file];
    all.unlock();
    const std::lock_guard lock(slot.mutex);
    std::shared_ptr<const MsprobeDump> dump = slot.dump.lock();
    if (!dump) slot.dump = dump = std::make_shared<MsprobeDump>(read_msprobe_dump(file));
    return dump;
  }

  // Filled before other threads use the cache.
  SummarisedFiles summarised;

 private:
  struct Slot {
    std::mutex mutex;
    std::weak_ptr<const MsprobeDump> dump;
  };

  std::mutex mutex_;
  std::map<std::filesystem::path, Slot> slots_;
};

}  // namespace numprobe
