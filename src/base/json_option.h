#pragma once

#include <fmt/format.h>
#include <rapidjson/document.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "base/json_text.h"
#include "base/number_set.h"

namespace numprobe {

// One member of a JSON object of options. A wrong value throws an Error that names what it takes.
class Option {
 public:
  Option(std::string_view name, const rapidjson::Value& value) : name_(name), value_(value) {}

  [[nodiscard]] bool flag() const {
    if (!value_.IsBool()) refuse("True or False");
    return value_.GetBool();
  }

  [[nodiscard]] int64_t count() const {
    if (!value_.IsInt64() || value_.GetInt64() < 0) refuse("a whole number of 0 or more");
    return value_.GetInt64();
  }

  [[nodiscard]] double positive(std::string_view expected = "a number above 0") const {
    if (!value_.IsNumber() || value_.GetDouble() <= 0) refuse(expected);
    return value_.GetDouble();
  }

  [[nodiscard]] std::string text() const {
    if (!value_.IsString()) refuse("text");
    return {value_.GetString(), value_.GetStringLength()};
  }

  [[nodiscard]] std::vector<std::string> texts() const {
    std::vector<std::string> texts;
    for (const Option& item : items()) texts.push_back(item.text());
    return texts;
  }

  [[nodiscard]] std::vector<std::string> patterns_or_flag() const {
    if (!value_.IsBool()) return texts();
    return flag() ? std::vector<std::string>{"*"} : std::vector<std::string>{};
  }

  [[nodiscard]] NumberSet numbers() const {
    std::string joined;
    for (const Option& item : items()) {
      joined += (item.value_.IsString() ? item.text() : std::to_string(item.count())) + ",";
    }
    return joined.empty() ? NumberSet() : NumberSet::parse(joined, name_);
  }

  // The position of this text among `choices`, in any letter case.
  template <size_t N>
  [[nodiscard]] size_t choice(const std::array<std::string_view, N>& choices) const {
    const auto lower = [](unsigned char c) { return std::tolower(c); };
    const auto found = std::ranges::find_if(choices, [&, word = text()](std::string_view choice) {
      return std::ranges::equal(choice, word, {}, lower, lower);
    });
    if (found != choices.end()) return static_cast<size_t>(found - choices.begin());
    std::string allowed;
    for (const std::string_view choice : choices) {
      allowed += fmt::format("{}'{}'", allowed.empty() ? "" : " or ", choice);
    }
    refuse(fmt::format("{}, not '{}'", allowed, text()));
  }

  // The elements of a list; any other value is a list of one.
  [[nodiscard]] std::vector<Option> items() const {
    if (!value_.IsArray()) return {*this};
    std::vector<Option> items;
    for (const rapidjson::Value& item : value_.GetArray()) items.emplace_back(name_, item);
    return items;
  }

  [[nodiscard]] int64_t integer(std::string_view expected) const {
    if (!value_.IsInt64()) refuse(expected);
    return value_.GetInt64();
  }

  // How many at most.
  [[nodiscard]] int64_t limit() const {
    constexpr std::string_view kExpected = "a number above 0, or -1 for all";
    if (integer(kExpected) == 0 || integer(kExpected) < -1) refuse(kExpected);
    return integer(kExpected);
  }

  [[nodiscard]] std::vector<double> bounds() const {
    constexpr size_t kMostBounds = 100;
    std::vector<double> numbers;
    for (const Option& item : items()) {
      if (!item.value_.IsNumber() || !std::isfinite(item.value_.GetDouble()) ||
          numbers.size() == kMostBounds ||
          (!numbers.empty() && item.value_.GetDouble() <= numbers.back()))
        refuse("up to 100 finite numbers, each above the one before");
      numbers.push_back(item.value_.GetDouble());
    }
    return numbers;
  }

  [[nodiscard]] bool is_off() const {
    return value_.IsFalse() || (value_.IsArray() && value_.Empty()) ||
           (value_.IsObject() && value_.ObjectEmpty());
  }

  [[nodiscard]] bool is_text() const { return value_.IsString(); }
  [[nodiscard]] bool is_list() const { return value_.IsArray(); }

  // Those that are not null.
  [[nodiscard]] std::vector<std::pair<std::string_view, Option>> members() const {
    if (!value_.IsObject()) refuse("a mapping of names to values");
    std::vector<std::pair<std::string_view, Option>> members;
    for (const auto& member : value_.GetObject()) {
      if (member.value.IsNull()) continue;
      members.emplace_back(member.name.GetString(), Option(member.name.GetString(), member.value));
    }
    return members;
  }

  // The command line gives it as text.
  [[nodiscard]] bool flag_or_word() const {
    constexpr std::array<std::string_view, 2> kWords{"false", "true"};
    return value_.IsString() ? choice(kWords) == 1 : flag();
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    throw Error(fmt::format("{} takes {}.", name_, expected));
  }

 private:
  std::string_view name_;
  const rapidjson::Value& value_;
};

// Visits the members of the object in a JSON file, which messages call `name`.
template <typename Visit>
void read_json_file(const std::filesystem::path& path, std::string_view name, const Visit& visit) {
  read_input(path, [&](std::string_view text) {
    const rapidjson::Document document = parse_json(text);
    for (const auto& [key, option] : Option(name, document).members()) visit(key, option);
  });
}

}  // namespace numprobe
