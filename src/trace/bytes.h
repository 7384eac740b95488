// The primitive encodings inside a record.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"
#include "tensor/layout.h"

namespace numprobe {

inline constexpr size_t kMaxIntegers = size_t{1} << 20;  // In one list.

class ByteWriter {
 public:
  void clear() { bytes_.clear(); }
  [[nodiscard]] std::span<const std::byte> bytes() const {
    return std::as_bytes(std::span(bytes_));
  }

  template <typename T>
  void fixed(const T& value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  void natural(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_.push_back(static_cast<char>(value | 0x80));
    bytes_.push_back(static_cast<char>(value));
  }

  void integer(int64_t value) {
    natural((static_cast<uint64_t>(value) << 1) ^ static_cast<uint64_t>(value >> 63));
  }

  void integers(const Dims& values) {
    natural(values.size());
    for (const int64_t value : values) integer(value);
  }

  void string(std::string_view text) {
    natural(text.size());
    bytes_.append(text);
  }

 private:
  std::string bytes_;
};

// Throws Error where the bytes do not hold what is asked for.
class ByteReader {
 public:
  explicit ByteReader(std::span<const std::byte> bytes) : rest_(bytes) {}

  template <typename T>
  T fixed() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  uint64_t natural() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = fixed<uint8_t>();
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    throw Error("a number is too long");
  }

  // A number below `limit`, such as the id of something that was defined earlier.
  template <typename T = uint32_t>
  T below(uint64_t limit, const char* what) {
    const uint64_t value = natural();
    if (value >= limit) throw Error(what + (" " + std::to_string(value)) + " is out of range");
    return static_cast<T>(value);
  }

  template <typename Enum>
  Enum enumerator(const char* what) {
    return below<Enum>(static_cast<uint64_t>(Enum::kLast) + 1, what);
  }

  [[nodiscard]] bool is_at_end() const { return rest_.empty(); }

  // The length of a list whose items take at least a byte each.
  size_t length() { return below<size_t>(rest_.size(), "length"); }

  int64_t integer() {
    const uint64_t zigzag = natural();
    return static_cast<int64_t>(zigzag >> 1) ^ -static_cast<int64_t>(zigzag & 1);
  }

  Dims integers() {
    const size_t count = length();
    if (count > kMaxIntegers) throw Error("a list has over 1,048,576 numbers");
    Dims values(count);
    for (int64_t& value : values) value = integer();
    return values;
  }

  std::string_view string() {
    const std::span<const std::byte> bytes = take(length());
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

 private:
  std::span<const std::byte> take(size_t count) {
    if (count > rest_.size()) throw Error("a record ends early");
    const std::span<const std::byte> bytes = rest_.first(count);
    rest_ = rest_.subspan(count);
    return bytes;
  }

  std::span<const std::byte> rest_;
};

}  // namespace numprobe
