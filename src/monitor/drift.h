#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "monitor/alerts.h"

namespace numprobe {

// Finds weights that some ranks began with alike, and no longer hold alike. Ranks are replicas if
// all their first weights are equal, apart from those that are known to be split.
class DriftWatch {
 public:
  void add(const Observations& step);
  // After all ranks of the step.
  std::vector<Alert> end_step();

  // Whether there are several ranks, and no two are replicas.
  [[nodiscard]] bool lacks_replicas() const;

 private:
  struct Copy {
    Summary summary;
    uint64_t gradient = 0;  // Its digest.
    std::vector<int64_t> ranks;
  };

  // The group, the parameter's position, its name, and where the shard lies.
  using Key = std::tuple<uint64_t, size_t, std::string, Dims>;

  std::map<int, uint64_t> groups_;  // By rank.
  std::map<Key, std::map<uint64_t, Copy>> copies_;
  std::set<std::pair<uint64_t, std::string>> drifted_;
  int64_t step_ = 0;
};

}  // namespace numprobe
