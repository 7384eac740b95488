#include <algorithm>
#include <array>
#include <charconv>

#include "msprobe/dump/dump_file.h"

namespace numprobe {
namespace {

constexpr std::array<std::string_view, 5> kDirections{"forward", "backward", "parameters_grad",
                                                      "debug", ""};

std::string_view last_part(std::string_view text) { return text.substr(text.rfind('.') + 1); }

std::string_view take_last_part(std::string_view& text) {
  const std::string_view part = last_part(text);
  text.remove_suffix(std::min(part.size() + 1, text.size()));
  return part;
}

bool take_number(std::string_view& text, int64_t& number) {
  const std::string_view part = last_part(text);
  const auto [end, error] = std::from_chars(part.begin(), part.end(), number);
  if (error != std::errc() || end != part.end()) return false;
  take_last_part(text);
  return true;
}

}  // namespace

std::string_view to_string(EntryName::Direction direction) {
  return kDirections.at(static_cast<size_t>(direction));
}

EntryName EntryName::parse(std::string_view full_name) {
  EntryName parsed;
  std::string_view rest = full_name;
  // A module's number follows the direction, an API's precedes it.
  const bool number_is_last = take_number(rest, parsed.number);
  const auto* direction = std::ranges::find(kDirections, last_part(rest));
  if (direction >= &kDirections.back()) return {"", "", std::string(full_name)};
  parsed.direction = static_cast<Direction>(direction - kDirections.begin());
  take_last_part(rest);
  if (!number_is_last) take_number(rest, parsed.number);
  const size_t dot = rest.find('.');
  if (parsed.direction == Direction::kDebug || dot == std::string_view::npos) {
    parsed.name = rest;
    return parsed;
  }
  parsed.prefix = rest.substr(0, dot);
  rest.remove_prefix(dot + 1);
  parsed.name = take_last_part(rest);
  parsed.path = rest;
  return parsed;
}

}  // namespace numprobe
