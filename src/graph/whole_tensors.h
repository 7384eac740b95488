#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <unordered_map>

#include "trace/step.h"

namespace numprobe {

// Adds up the shards that the ranks of one step hold, so that each rank can be compared with a run
// that was split otherwise or not at all.
class WholeTensors {
 public:
  void add(const Step& step);

  // The ways in which tensors are cut: the shapes of a whole and of its part.
  [[nodiscard]] const std::set<std::pair<Dims, Dims>>& cuts() const { return cuts_; }

  // Replaces each shard by its whole tensor, where all parts of that were added.
  void complete(Step& step) const;

 private:
  struct Whole {
    Summary summary;
    std::set<std::pair<Dims, uint64_t>> parts;  // Offset and digest, as replicas repeat a part.
    std::map<Dims, int64_t> counts;
    bool is_sum = false;
  };

  std::unordered_map<uint64_t, Whole> wholes_;
  std::set<std::pair<Dims, Dims>> cuts_;
};

}  // namespace numprobe
