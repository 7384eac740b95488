#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <vector>

namespace numprobe {

// Where each step begins in its file. A run has one for each rank, so it takes 16 bytes a step.
class StepIndex {
 public:
  struct Entry {
    int64_t number;
    size_t offset;
  };

  // Returns false if the step is there already.
  bool add(int64_t number, size_t offset) {
    if (contains(number)) return false;
    entries_.insert(from(number), {number, offset});
    return true;
  }
  void remove(int64_t number) {
    if (contains(number)) entries_.erase(from(number));
  }
  void shrink() { entries_.shrink_to_fit(); }

  [[nodiscard]] bool contains(int64_t number) const {
    const auto found = from(number);
    return found != entries_.end() && found->number == number;
  }
  [[nodiscard]] bool contains_all(int64_t first, int64_t last) const {
    const auto found = from(first);
    return last - first < entries_.end() - found && found->number == first &&
           found[last - first].number == last;
  }
  [[nodiscard]] size_t offset_of(int64_t number) const {
    if (!contains(number)) throw std::out_of_range("no such step");
    return from(number)->offset;
  }
  // In the order of their numbers.
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

 private:
  [[nodiscard]] std::vector<Entry>::const_iterator from(int64_t number) const {
    return std::ranges::lower_bound(entries_, number, {}, &Entry::number);
  }

  std::vector<Entry> entries_;
};

}  // namespace numprobe
