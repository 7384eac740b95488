// JSON for a page's own script: without spaces, and with no more digits than are shown.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <string>
#include <vector>

#include "base/json_writer.h"

namespace numprobe {

inline std::string json_number(double number, int digits) {
  return std::isfinite(number) ? fmt::format("{:.{}g}", number, digits) : "null";
}

inline std::string json_string(std::string_view text) {
  JsonWriter json;
  json.value(text);
  std::string quoted = json.text();
  quoted.pop_back();
  return quoted;
}

// Of integers, or of texts that are JSON already.
template <typename Items>
std::string json_list(const Items& items) {
  return fmt::format("[{}]", fmt::join(items, ","));
}

inline std::string json_numbers(const std::vector<double>& numbers, int digits) {
  std::string text = "[";
  for (const double number : numbers) text.append(json_number(number, digits)).push_back(',');
  if (!numbers.empty()) text.pop_back();
  return text + ']';
}

}  // namespace numprobe
