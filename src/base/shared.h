#pragma once

#include <atomic>
#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

namespace numprobe {

// A constant value that its copies share, in one pointer. For fields that a step has a million of
// and few different ones. The default takes no memory.
template <typename T>
class Shared {
 public:
  Shared() = default;
  template <std::convertible_to<T> From = T>
    requires(!std::same_as<std::remove_cvref_t<From>, Shared>)
  Shared(From&& value) : held_(new Held{std::forward<From>(value)}) {}  // NOLINT(*-explicit-*)
  Shared(const Shared& other) : held_(other.held_) {
    if (held_ != nullptr) held_->owners.fetch_add(1, std::memory_order_relaxed);
  }
  Shared(Shared&& other) noexcept : held_(std::exchange(other.held_, nullptr)) {}
  Shared& operator=(Shared other) noexcept {
    std::swap(held_, other.held_);
    return *this;
  }
  ~Shared() {
    if (held_ != nullptr && held_->owners.fetch_sub(1, std::memory_order_acq_rel) == 1)
      delete held_;
  }

  const T& operator*() const { return held_ != nullptr ? held_->value : kDefault; }
  const T* operator->() const { return &**this; }
  operator const T&() const { return **this; }  // NOLINT(*-explicit-*)

 private:
  struct Held {
    const T value;
    std::atomic<uint32_t> owners = 1;
  };
  static inline const T kDefault{};

  Held* held_ = nullptr;
};

}  // namespace numprobe
