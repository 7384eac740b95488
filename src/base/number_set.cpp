#include "base/number_set.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/error.h"

namespace numprobe {
namespace {

std::string_view trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t") + 1 - first);
}

std::optional<int64_t> whole_number(std::string_view text) {
  text = trimmed(text);
  int64_t number = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), text.data() + text.size(), number).ptr != end || number < 0)
    return std::nullopt;
  return number;
}

}  // namespace

NumberSet NumberSet::parse(std::string_view text, std::string_view option) {
  NumberSet set;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view item = trimmed(rest.substr(0, rest.find(',')));
    rest.remove_prefix(std::min(rest.find(','), rest.size() - 1) + 1);
    if (item.empty()) continue;
    const size_t dash = item.find('-');
    const auto first = whole_number(item.substr(0, dash));
    auto last = first;
    if (dash != std::string_view::npos) {
      last = dash + 1 == item.size() ? INT64_MAX : whole_number(item.substr(dash + 1));
    }
    if (!first || !last || *first > *last) {
      throw Error(fmt::format("{}: '{}' is not a number or a rising range. Write it like 0,3-5.",
                              option, item));
    }
    set.ranges_.emplace_back(*first, *last);
    set.text_ += fmt::format("{}{}", set.text_.empty() ? "" : ",", item);
  }
  return set;
}

bool NumberSet::contains(int64_t number) const {
  return ranges_.empty() || std::ranges::any_of(ranges_, [&](auto range) {
           return range.first <= number && number <= range.second;
         });
}

std::vector<std::pair<int64_t, int64_t>> NumberSet::ranges_below(int64_t end) const {
  if (ranges_.empty()) return {{0, end - 1}};
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (const auto& [first, last] : ranges_) {
    if (first < end) ranges.emplace_back(first, std::min(last, end - 1));
  }
  return ranges;
}

std::optional<int64_t> number_after(std::string_view prefix, std::string_view text) {
  if (!text.starts_with(prefix)) return std::nullopt;
  int64_t number = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data() + prefix.size(), end, number);
  if (parsed.ec != std::errc() || parsed.ptr != end || number < 0) return std::nullopt;
  return number;
}

std::string format_ranges(const std::vector<int64_t>& numbers) {
  std::string text;
  for (size_t first = 0; first < numbers.size();) {
    size_t last = first;
    while (last + 1 < numbers.size() && numbers[last + 1] - 1 == numbers[last]) ++last;
    text += fmt::format("{}{}", first > 0 ? "," : "", numbers[first]);
    if (last > first) text += fmt::format("-{}", numbers[last]);
    first = last + 1;
  }
  return text.empty() ? "none" : text;
}

}  // namespace numprobe
