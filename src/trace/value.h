// A tensor at one moment of a step. The numbers of the enums are stored in traces.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/rare.h"
#include "tensor/layout.h"
#include "tensor/summary.h"
#include "trace/call.h"

namespace numprobe {

enum class Origin : uint8_t {
  kResult = 0,         // Made by the first call that returns it.
  kExternal = 1,       // There before the step, or made outside the framework.
  kAssembled = 2,      // Memory that its `parents` cover, read in another shape.
  kUnseen = 3,         // Written by work that was not recorded.
  kUninitialized = 4,  // Allocated and not yet written.
  kLast = kUninitialized,
};

// How a value relates to its base. Views are not read a second time.
enum class Relation : uint8_t {
  kNone = 0,
  kReshaped = 1,    // The same elements in the same order, and so the same summary.
  kRearranged = 2,  // The same elements transposed or repeated.
  kLast = kRearranged,
};

struct Value {
  DType dtype = DType::kOpaque;
  Origin origin = Origin::kResult;
  Relation relation = Relation::kNone;
  bool has_exact_extremes = true;  // False for a sum that a reader added up from sketches.
  ValueId base = 0;
  Shared<Layout> layout;
  Shared<std::vector<ValueId>> parents;
  Rare<Shard> shard;

  // Filled in by the reader.
  CallId producer = 0;
  std::shared_ptr<const Summary> summary;  // Null if it was never read.
  const std::byte* content = nullptr;      // Row-major elements, if they were kept.
  Shared<RowsView> rows;                   // `data` is null unless they were recorded.

  [[nodiscard]] const Dims& shape() const { return layout->shape; }
  [[nodiscard]] TensorView content_view() const {
    return {content, dtype, Layout::row_major(layout->shape)};
  }
};

}  // namespace numprobe
