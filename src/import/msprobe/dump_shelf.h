#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>

#include "import/msprobe/dump_file.h"
#include "import/msprobe/leaf_values.h"

namespace numprobe {

// Lets threads that want the same dump at the same time parse it once. It keeps none alive.
class DumpShelf {
 public:
  std::shared_ptr<const MsprobeDump> read(const std::filesystem::path& file) {
    std::unique_lock shelf(mutex_);
    Place& place = places_[file];
    shelf.unlock();
    const std::lock_guard lock(place.mutex);
    std::shared_ptr<const MsprobeDump> dump = place.dump.lock();
    if (!dump) place.dump = dump = std::make_shared<MsprobeDump>(read_msprobe_dump(file));
    return dump;
  }

  // Filled before other threads use the shelf.
  SummarisedFiles summarised;

 private:
  struct Place {
    std::mutex mutex;
    std::weak_ptr<const MsprobeDump> dump;
  };

  std::mutex mutex_;
  std::map<std::filesystem::path, Place> places_;
};

}  // namespace numprobe
