#include "judge/carried_errors.h"

#include "trace/wire.h"

namespace numprobe {

void CarriedErrorStore::put(size_t rank, const Both& errors) {
  constexpr size_t kMostInMemory = size_t{4} << 20;
  std::string bytes = to_wire(errors);
  const std::scoped_lock lock(mutex_);
  Kept& kept = kept_[rank];
  if (in_memory_ < kMostInMemory) {
    in_memory_ += bytes.size();
    kept.bytes = std::move(bytes);
    return;
  }
  if (!file_) file_.reset(std::tmpfile());
  kept.size = bytes.size();
  if (kept.size > kept.room) {
    kept.room = 2 * kept.size;
    kept.offset = std::exchange(end_, end_ + static_cast<long>(kept.room));
  }
  if (!file_ || std::fseek(file_.get(), kept.offset, SEEK_SET) != 0 ||
      std::fwrite(bytes.data(), kept.size, 1, file_.get()) != 1)
    throw Error("cannot write a temporary file, which comparing so many ranks needs.");
}

CarriedErrorStore::Both CarriedErrorStore::take(size_t rank) {
  std::unique_lock lock(mutex_);
  Kept& kept = kept_[rank];
  std::string bytes;
  bytes.swap(kept.bytes);
  in_memory_ -= bytes.size();
  if (kept.size > 0) {
    bytes.resize(std::exchange(kept.size, 0));
    if (std::fseek(file_.get(), kept.offset, SEEK_SET) != 0 ||
        std::fread(bytes.data(), bytes.size(), 1, file_.get()) != 1)
      throw Error("cannot read a temporary file back.");
  }
  lock.unlock();
  return bytes.empty() ? Both{} : from_wire<Both>(bytes);
}

}  // namespace numprobe
