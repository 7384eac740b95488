// The primitive encodings inside a record.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/error.h"
#include "base/shared.h"
#include "tensor/layout.h"

namespace numprobe {

inline constexpr size_t kMaxIntegers = size_t{1} << 20;  // In one list.

class ByteWriter {
 public:
  void clear() { size_ = 0; }
  [[nodiscard]] std::span<const std::byte> bytes() const { return {bytes_.data(), size_}; }

  template <typename T>
  void fixed(const T& value) {
    append(&value, sizeof value);
  }

  void natural(uint64_t value) {
    constexpr size_t kMostBytes = 10;
    std::byte* next = room_for(kMostBytes);
    for (; value >= 0x80; value >>= 7) *next++ = static_cast<std::byte>(value | 0x80);
    *next++ = static_cast<std::byte>(value);
    size_ = static_cast<size_t>(next - bytes_.data());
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
    if (!text.empty()) append(text.data(), text.size());
  }

 private:
  std::byte* room_for(size_t count) {
    if (size_ + count > bytes_.size()) [[unlikely]]
      grow(count);
    return bytes_.data() + size_;
  }

  [[gnu::noinline]] void grow(size_t count) { bytes_.resize(2 * (size_ + count)); }

  void append(const void* first, size_t count) {
    std::memcpy(room_for(count), first, count);
    size_ += count;
  }

  std::vector<std::byte> bytes_;
  size_t size_ = 0;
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

  [[nodiscard]] std::span<const std::byte> rest() const { return rest_; }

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

  std::span<const std::byte> take(size_t count) {
    if (count > rest_.size()) throw Error("a record ends early");
    const std::span<const std::byte> bytes = rest_.first(count);
    rest_ = rest_.subspan(count);
    return bytes;
  }

 private:
  std::span<const std::byte> rest_;
};

// Gives what is written alike one copy. The bytes must outlive it.
template <typename T>
class SharingReader {
 public:
  Shared<T> read(ByteReader& in, T (&decode)(ByteReader&)) {
    const std::span<const std::byte> before = in.rest();
    T value = decode(in);
    const std::string_view bytes(reinterpret_cast<const char*>(before.data()),
                                 before.size() - in.rest().size());
    return known_.try_emplace(bytes, std::move(value)).first->second;
  }

 private:
  std::unordered_map<std::string_view, Shared<T>> known_;
};

}  // namespace numprobe
