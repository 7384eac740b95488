#pragma once

#include <memory>
#include <optional>
#include <utility>

namespace numprobe {

// An optional that takes one pointer while it is empty, for fields that a step has a million of
// and seldom sets.
template <typename T>
class Rare {
 public:
  Rare() = default;
  Rare(T value) : held_(std::make_unique<T>(std::move(value))) {}  // NOLINT(*-explicit-*)
  Rare(const std::optional<T>& value)                              // NOLINT(*-explicit-*)
      : held_(value ? std::make_unique<T>(*value) : nullptr) {}
  Rare(const Rare& other) : held_(other ? std::make_unique<T>(*other) : nullptr) {}
  Rare(Rare&&) = default;
  Rare& operator=(Rare other) noexcept {
    held_ = std::move(other.held_);
    return *this;
  }
  ~Rare() = default;

  explicit operator bool() const { return held_ != nullptr; }
  [[nodiscard]] bool has_value() const { return held_ != nullptr; }
  const T& operator*() const { return *held_; }
  const T* operator->() const { return held_.get(); }
  [[nodiscard]] T value_or(T other) const { return held_ ? *held_ : other; }
  [[nodiscard]] std::optional<T> copy() const {
    return held_ ? std::optional(*held_) : std::nullopt;
  }

  T& emplace() { return *(held_ = std::make_unique<T>()); }
  void reset() { held_.reset(); }

  friend bool operator==(const Rare& a, const Rare& b) { return a && b ? *a == *b : !a && !b; }

 private:
  std::unique_ptr<T> held_;
};

}  // namespace numprobe
