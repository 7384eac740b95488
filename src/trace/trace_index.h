// The last record but one of a closed trace: where its steps and its definitions lie.
#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "trace/bytes.h"
#include "trace/step_index.h"

namespace numprobe {

// Stretches of a file, as pairs of offsets, that hold all its definitions and little else.
class DefiningStretches {
 public:
  void add(size_t begin, size_t end);
  [[nodiscard]] const std::vector<std::pair<size_t, size_t>>& all() const { return stretches_; }

 private:
  std::vector<std::pair<size_t, size_t>> stretches_;
};

struct TraceIndex {
  std::vector<StepIndex::Entry> steps;  // In the order of the file.
  DefiningStretches definitions;
  int64_t last_finished_step = -1;
  size_t tensor_bytes = 0;  // The file of tensors has at least so many.
  size_t offset = 0;        // Of this record, which `Close` holds.

  void write(ByteWriter& out) const;
  // Nothing if the file does not end in a sound one.
  static std::optional<TraceIndex> at_end_of(std::span<const std::byte> file);
};

}  // namespace numprobe
