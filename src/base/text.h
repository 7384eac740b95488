// Users' text and numbers as reports print them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace numprobe {

// Replaces bytes that are not UTF-8.
std::string valid_utf8(std::string_view text);

// Also replaces control characters, so that a name cannot steer the terminal.
std::string printable(std::string_view text);

std::string lowercase(std::string_view text);

bool contains_any(std::string_view text, const auto& parts) {
  return std::ranges::any_of(
      parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

// Such as "12,345".
std::string grouped(int64_t number);

// Such as "1 step" or "2,000 steps".
std::string counted(int64_t number, std::string_view noun);

// Lines of a label and a text that is wrapped beside it.
class Sheet {
 public:
  void line(std::string_view text = {});
  // Leaves the row out if `text` is empty.
  void row(std::string_view label, std::string_view text);
  // For a command or a line of code, which must stay whole.
  void unbroken_row(std::string_view label, std::string_view text);

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_;
};

}  // namespace numprobe
