#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <utility>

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
  SmallVector(const SmallVector& other) : items_(other.items_), size_(other.size_) {
    if (is_spilled()) items_.spilled = copy_of(other.begin(), size_, std::bit_ceil(size_));
  }
  SmallVector(SmallVector&& other) noexcept
      : items_(other.items_), size_(std::exchange(other.size_, 0)) {}
  SmallVector& operator=(SmallVector other) noexcept {
    std::swap(items_, other.items_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~SmallVector() {
    if (is_spilled()) delete[] items_.spilled;
  }

  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  T* begin() { return is_spilled() ? items_.spilled : items_.own.data(); }
  T* end() { return begin() + size_; }
  [[nodiscard]] const T* begin() const { return is_spilled() ? items_.spilled : items_.own.data(); }
  [[nodiscard]] const T* end() const { return begin() + size_; }
  T& operator[](size_t index) { return begin()[index]; }
  const T& operator[](size_t index) const { return begin()[index]; }
  T& back() { return end()[-1]; }
  [[nodiscard]] const T& back() const { return end()[-1]; }

  void push_back(T value) {
    if (size_ == kInline || (is_spilled() && std::has_single_bit(size_))) {
      T* grown = copy_of(begin(), size_, std::bit_ceil(size_ + 1));
      if (is_spilled()) delete[] items_.spilled;
      items_.spilled = grown;
    }
    ++size_;
    back() = value;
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
  [[nodiscard]] bool is_spilled() const { return size_ > kInline; }

  static T* copy_of(const T* items, size_t size, size_t room) {
    T* copy = new T[room];
    std::copy_n(items, size, copy);
    return copy;
  }

  union Items {
    std::array<T, kInline> own;
    T* spilled;  // With room up to the next power of two.
  } items_{};
  uint32_t size_ = 0;
};

}  // namespace numprobe
