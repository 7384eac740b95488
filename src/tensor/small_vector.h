#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <vector>

namespace numprobe {

// A vector of plain values that allocates only past `kInline` of them. Recording builds a dozen
// shapes for each operator, and allocating those was a fifth of its own cost.
template <typename T, size_t kInline>
class SmallVector {
 public:
  using value_type = T;

  SmallVector() = default;
  explicit SmallVector(size_t size, T value = {}) { resize(size, value); }
  SmallVector(std::initializer_list<T> values) : SmallVector(values.begin(), values.end()) {}
  template <std::input_iterator Iterator>
  SmallVector(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(*first);
  }

  [[nodiscard]] size_t size() const { return spilled_.empty() ? inline_size_ : spilled_.size(); }
  [[nodiscard]] bool empty() const { return size() == 0; }
  T* begin() { return spilled_.empty() ? inline_.data() : spilled_.data(); }
  T* end() { return begin() + size(); }
  [[nodiscard]] const T* begin() const {
    return spilled_.empty() ? inline_.data() : spilled_.data();
  }
  [[nodiscard]] const T* end() const { return begin() + size(); }
  T& operator[](size_t index) { return begin()[index]; }
  const T& operator[](size_t index) const { return begin()[index]; }
  T& back() { return end()[-1]; }
  [[nodiscard]] const T& back() const { return end()[-1]; }

  void push_back(T value) {
    if (size() < kInline) {
      inline_[inline_size_++] = value;
      return;
    }
    if (spilled_.empty()) spilled_.assign(inline_.begin(), inline_.end());
    spilled_.push_back(value);
  }

  // Only grows.
  void resize(size_t size, T value) {
    while (this->size() < size) push_back(value);
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    return std::ranges::equal(a, b);
  }
  friend auto operator<=>(const SmallVector& a, const SmallVector& b)
    requires std::three_way_comparable<T>
  {
    return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  std::array<T, kInline> inline_{};
  size_t inline_size_ = 0;
  std::vector<T> spilled_;  // Holds all elements once there are too many.
};

}  // namespace numprobe
