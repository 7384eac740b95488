// Reads the members of a large JSON object one at a time, as Python's json module writes them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>

namespace numprobe {

// Arrays and objects within each other.
inline constexpr size_t kMaxJsonNesting = 256;

// A value, followed in memory by all that it contains.
struct JsonNode {
  enum class Kind : uint8_t { kNull, kBool, kNumber, kText, kArray, kObject };

  struct Iterator {
    const JsonNode* node;

    const JsonNode& operator*() const { return *node; }
    void operator++() { node += node->extent; }
    bool operator==(const Iterator&) const = default;
  };

  Kind kind = Kind::kNull;
  size_t extent = 1;
  std::string_view key;   // If it is a member of an object.
  std::string_view text;  // A number keeps its spelling, which may be NaN or Infinity.

  [[nodiscard]] Iterator begin() const { return {this + 1}; }
  [[nodiscard]] Iterator end() const { return {this + extent}; }
  // Null if there is none.
  [[nodiscard]] const JsonNode* member(std::string_view name) const;
  [[nodiscard]] const JsonNode* item(size_t position) const;
  // Empty unless that member is a text.
  [[nodiscard]] std::string_view text_of(std::string_view name) const;
};

struct JsonMember {
  const JsonNode& value;  // Valid during the visit.
  bool is_inner = false;
  size_t offset = 0;  // Of the end of its key.
};

// Visits the members of the object in `text`; for the member called `inner`, if there is one, its
// own members instead. Returns false if the text ends early. Throws Error, which names the line.
bool read_json_members(std::string_view text, std::string_view inner,
                       const std::function<void(const JsonMember&)>& visit);

// The text of the value whose key ends at `offset`, which must come from such a visit.
std::string_view json_value_at(std::string_view text, size_t offset);

}  // namespace numprobe
