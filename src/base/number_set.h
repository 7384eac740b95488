#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

namespace numprobe {

// A choice of steps or ranks, written like "0,3-5,100-". The empty text chooses all.
class NumberSet {
 public:
  NumberSet() = default;

  // Throws Error, which names `option`, for other text.
  static NumberSet parse(std::string_view text, std::string_view option);

  [[nodiscard]] bool contains(int64_t number) const;
  [[nodiscard]] const std::string& text() const { return text_; }

  [[nodiscard]] std::vector<std::pair<int64_t, int64_t>> ranges_below(int64_t end) const;

  auto fields() { return std::tie(text_, ranges_); }

 private:
  std::string text_;
  std::vector<std::pair<int64_t, int64_t>> ranges_;
};

// Ascending numbers in the notation of NumberSet.
std::string format_ranges(const std::vector<int64_t>& numbers);

// The N of "{prefix}N", such as a folder's "rank_3".
std::optional<int64_t> number_after(std::string_view prefix, std::string_view text);

}  // namespace numprobe
