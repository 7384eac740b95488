// The calls of a run's models, with the rows at each boundary of a module inside them.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "tokens/model_inputs.h"
#include "trace/run.h"

namespace numprobe {

// One call of a model.
struct Pass {
  int64_t step = 0;
  int rank = 0;
  int weights = 0;    // How often they have changed before it.
  std::string model;  // Its path.
  ModelInputs inputs;
};

// For a tensor that holds some rows of another: each such row, and where it is here. Sorted.
using RowSubset = std::vector<std::pair<int32_t, int32_t>>;

// The rows at one boundary in one pass.
struct Tensor {
  uint32_t pass = 0;
  int rank = 0;
  CallId call = 0;
  // The axes before the last, of the whole that it is a subset of. One axis counts as [0, n].
  std::array<int32_t, 2> axes{};
  const std::byte* rows = nullptr;
  const RowSubset* subset = nullptr;
};

// The same argument or result of a module in all passes.
struct Boundary {
  enum class Kind : uint8_t {
    kInput,
    kOutput,
    // Indices that were chosen by numbers. Bucket 0 is a hash of the set, and 1 of the list.
    kChoice,
    kOutputGradient,
    kInputGradient,
  };

  Kind kind = Kind::kInput;
  int64_t width = 0;
  int number = 0;               // Among the module's of that kind and width.
  std::vector<Tensor> tensors;  // At most one for a pass.

  [[nodiscard]] RowSketch row(const Tensor& tensor, int64_t index) const {
    return RowsView{tensor.rows, 0, {width}}[index];
  }
};

// The same call of a module in all passes.
struct Site {
  std::string path;
  std::string type;
  int occurrence = 0;  // Among a pass's calls of that module.
  size_t parent = 0;
  std::vector<size_t> children;
  std::vector<Boundary> boundaries;
  // As in mixing_gains(), of its parent's work before it and of its own after its last child.
  float gain_before = 0;
  float gain_at_end = 0;
  bool takes_positions = false;  // Or other integers that are not the ids.
};

struct Passes {
  struct Weight {
    int64_t count = 0;
    double norm = 0;
    Sketch sketch{};
  };
  using Weights = std::map<std::string, Weight>;

  std::vector<Pass> passes;
  std::vector<Site> sites{1};  // The first stands for the work around the models.
  std::map<std::pair<std::string, int>, size_t> site_numbers;  // By path and occurrence.
  std::map<int, Weights> weights;                              // By Pass::weights.
  int world_size = 1;
  double roundoff = 0;  // Of the coarsest dtype or kernel.
  std::set<int64_t> saving_steps;
  bool has_unfinished_step = false;
  bool has_gradients = false;
  // What tensors point to, beside the traces.
  std::deque<RowSubset> subsets;
  std::deque<RowSketches> choices;
};

// The result borrows from `run`.
Passes read_passes(const Run& run, const NumberSet& steps, const NumberSet& ranks,
                   const std::shared_ptr<const Operators>& operators);

}  // namespace numprobe
