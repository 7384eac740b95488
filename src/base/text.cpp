#include "base/text.h"

#include <fmt/format.h>
#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include <algorithm>

namespace numprobe {
namespace {

constexpr size_t kLabelWidth = 12;
constexpr size_t kTextWidth = 86;

std::string replace_characters(std::string_view text, bool keeps_controls) {
  std::string result;
  while (!text.empty()) {
    rapidjson::MemoryStream stream(text.data(), text.size());
    unsigned code = 0;
    const bool is_valid = rapidjson::UTF8<>::Decode(stream, &code);
    const size_t length = is_valid ? stream.Tell() : 1;
    const bool is_control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    result += is_valid && (keeps_controls || !is_control) ? text.substr(0, length) : "\uFFFD";
    text.remove_prefix(length);
  }
  return result;
}

}  // namespace

std::string valid_utf8(std::string_view text) {
  const bool is_ascii = std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
  return is_ascii ? std::string(text) : replace_characters(text, true);
}

std::string printable(std::string_view text) { return replace_characters(text, false); }

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::string grouped(int64_t number) {
  std::string digits = std::to_string(number);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

std::string counted(int64_t number, std::string_view noun) {
  return fmt::format("{} {}{}", grouped(number), noun, number == 1 ? "" : "s");
}

void Sheet::line(std::string_view text) { text_ += printable(text) + '\n'; }

void Sheet::unbroken_row(std::string_view label, std::string_view text) {
  if (!text.empty()) line(fmt::format("  {:<{}}{}", label, kLabelWidth - 2, text));
}

void Sheet::row(std::string_view label, std::string_view text) {
  while (!text.empty()) {
    size_t end = text.size() <= kTextWidth ? text.size() : text.rfind(' ', kTextWidth);
    if (end == std::string_view::npos || end == 0)
      end = std::min(text.find(' ', kTextWidth), text.size());
    unbroken_row(label, text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
    label = {};
  }
}

}  // namespace numprobe
