#pragma once

#include <rapidjson/prettywriter.h>
#include <rapidjson/stringbuffer.h>

#include <cmath>
#include <concepts>
#include <optional>
#include <string>
#include <string_view>

#include "base/text.h"

namespace numprobe {

// Strict JSON: NaN and Inf become null, and text is valid UTF-8.
class JsonWriter {
 public:
  JsonWriter() { writer_.SetIndent(' ', 1); }

  JsonWriter& key(std::string_view name) {
    value(name);
    return *this;
  }

  void null() { writer_.Null(); }
  void value(std::string_view text) {
    const std::string valid = valid_utf8(text);
    writer_.String(valid.data(), static_cast<rapidjson::SizeType>(valid.size()));
  }
  void value(double number) { std::isfinite(number) ? writer_.Double(number) : writer_.Null(); }
  template <std::integral Integer>
  void value(Integer number) {
    if constexpr (std::same_as<Integer, bool>) {
      writer_.Bool(number);
    } else {
      writer_.Int64(static_cast<int64_t>(number));
    }
  }
  void value(std::optional<double> number) { number ? value(*number) : null(); }
  void text_or_null(std::string_view text) { text.empty() ? null() : value(text); }

  template <typename Members>
  void object(const Members& write_members) {
    writer_.StartObject();
    write_members();
    writer_.EndObject();
  }

  template <typename Items, typename Write>
  void array(const Items& items, const Write& write_item) {
    writer_.StartArray();
    for (const auto& item : items) write_item(item);
    writer_.EndArray();
  }

  template <typename Items>
  void array(const Items& items) {
    array(items, [this](const auto& item) { this->value(item); });
  }

  [[nodiscard]] std::string text() const {
    return std::string(buffer_.GetString(), buffer_.GetSize()) + '\n';
  }

 private:
  rapidjson::StringBuffer buffer_;
  rapidjson::PrettyWriter<rapidjson::StringBuffer> writer_{buffer_};
};

}  // namespace numprobe
