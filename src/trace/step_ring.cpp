#include "trace/step_ring.h"

#include "trace/format.h"

namespace numprobe {

StepRing::StepRing(const std::filesystem::path& trace, Retention retention)
    : folder_(steps_path(trace)), retention_(retention) {
  std::filesystem::create_directories(folder_);
}

void StepRing::begin(int64_t number) {
  end();
  current_ = folder_ / ("step" + std::to_string(number) + ".trace");
  make_room(kWindowBytes, 0);
  log_.emplace(current_, kFormatVersion);
  tensors_.emplace(tensors_path(current_));
}

void StepRing::end() {
  if (!log_) return;
  log_->trim();
  finished_bytes_ += finished_.emplace_back(current_, log_->size() + tensors().size()).second;
  log_.reset();
  tensors_.reset();
  while (retention_.steps > 0 && std::ssize(finished_) > retention_.steps) drop_oldest();
}

bool StepRing::make_room(size_t bytes, size_t others) {
  // The next record may open another window.
  const size_t needed =
      bytes + others + kWindowBytes + (log_ ? log_->allocated() + tensors().size() : 0);
  if (retention_.bytes == 0) return true;
  if (needed > retention_.bytes) return false;
  while (finished_bytes_ + needed > retention_.bytes) drop_oldest();
  return true;
}

void StepRing::drop_oldest() {
  const auto& [file, bytes] = finished_.front();
  std::filesystem::remove(file);
  std::filesystem::remove(tensors_path(file));
  finished_bytes_ -= bytes;
  finished_.pop_front();
}

}  // namespace numprobe
