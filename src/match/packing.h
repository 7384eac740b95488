// Weights that one run fuses, splits, stacks or transposes, found by the sketches of their rows.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "match/pairing.h"

namespace numprobe {

struct Packing {
  // Consecutive rows of one parameter.
  struct Rows {
    std::string name;  // Empty for rows that the other run does not have.
    int64_t first = 0;
    int64_t count = 0;
    int order = 0;  // Of the parameter among those of its run.
  };

  Rows whole;  // The target's, unless the golden run both fuses and transposes.
  bool is_golden = false;
  std::vector<Rows> parts;  // The other run's rows that it holds, in order.
  bool is_transposed = false;
  CallId parameter = 0;  // The target's first.
};

// For the parameters that have rows, and no partner of their shape.
std::vector<Packing> find_packings(Sides sides, const Pairing& pairing);

// The rows of a step's parameters, or of their last gradients, by name.
using RowsByName = std::map<std::string, RowsView, std::less<>>;
RowsByName rows_by_name(const Step& step, CallKind kind);

// Unknown unless both runs have all the rows.
Measure measure_packed(const Packing& packing, const RowsByName& golden, const RowsByName& target);

}  // namespace numprobe
