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

  // Replaces each shard by its whole tensor, where all parts of that were added. If several
  // groups of ranks each hold the whole, the parts are those of the step's own group.
  void complete(Step& step) const;

 private:
  // The summaries of one tensor's parts, by their offset and then by their rank.
  using Parts = std::map<Dims, std::map<int, Summary>>;

  std::unordered_map<uint64_t, Parts> wholes_;
  std::set<std::pair<Dims, Dims>> cuts_;
};

}  // namespace numprobe
