#pragma once

#include <deque>
#include <filesystem>
#include <optional>

#include "trace/record_log.h"
#include "trace/tensor_store.h"

namespace numprobe {

// 0 is no limit.
struct Retention {
  int64_t steps = 0;
  size_t bytes = 0;

  [[nodiscard]] bool keeps_all() const { return steps == 0 && bytes == 0; }
};

// The files of a flight recorder: one for each step, of which the oldest are deleted.
class StepRing {
 public:
  StepRing(const std::filesystem::path& trace, Retention retention);

  void begin(int64_t number);
  void end();
  [[nodiscard]] bool is_in_step() const { return log_.has_value(); }

  // Deletes old steps until `bytes` more fit beside `others`. False if this step alone is too
  // large.
  bool make_room(size_t bytes, size_t others);
  [[nodiscard]] size_t reserve() const { return retention_.bytes / 8; }
  RecordLog& log() { return log_.value(); }
  TensorStore& tensors() { return tensors_.value(); }

 private:
  void drop_oldest();

  std::filesystem::path folder_;
  Retention retention_;
  std::filesystem::path current_;
  std::optional<RecordLog> log_;
  std::optional<TensorStore> tensors_;
  std::deque<std::pair<std::filesystem::path, size_t>> finished_;
  size_t finished_bytes_ = 0;
};

}  // namespace numprobe
