#pragma once

#include <rapidjson/prettywriter.h>
#include <rapidjson/stringbuffer.h>

#include <cmath>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/text.h"

namespace numprobe {

enum class JsonStyle : uint8_t {
  kStrict,  // Indented. NaN and Inf become null.
  kPython,  // In one line, with bare NaN and Infinity, as Python writes JSON.
};

// Text is written as valid UTF-8.
template <JsonStyle kStyle>
class BasicJsonWriter {
 public:
  BasicJsonWriter() {
    if constexpr (kIsStrict) writer_.SetIndent(' ', 1);
  }

  BasicJsonWriter& key(std::string_view name) {
    value(name);
    return *this;
  }

  void null() { writer_.Null(); }
  void value(std::string_view text) {
    const std::string valid = valid_utf8(text);
    writer_.String(valid.data(), static_cast<rapidjson::SizeType>(valid.size()));
  }
  void value(double number) {
    !kIsStrict || std::isfinite(number) ? writer_.Double(number) : writer_.Null();
  }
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

  // For text that is JSON already.
  void raw(std::string_view json) {
    writer_.RawValue(json.data(), json.size(), rapidjson::kObjectType);
  }

  template <typename Members>
  void object(const Members& write_members) {
    writer_.StartObject();
    write_members();
    writer_.EndObject();
  }

  template <typename Write>
  void list(const Write& write_items) {
    writer_.StartArray();
    write_items();
    writer_.EndArray();
  }

  template <typename Items, typename Write>
  void array(const Items& items, const Write& write_item) {
    list([&] {
      for (const auto& item : items) write_item(item);
    });
  }

  template <typename Items>
  void array(const Items& items) {
    array(items, [this](const auto& item) { this->value(item); });
  }

  [[nodiscard]] std::string text() const {
    return std::string(buffer_.GetString(), buffer_.GetSize()) + (kIsStrict ? "\n" : "");
  }

 private:
  static constexpr bool kIsStrict = kStyle == JsonStyle::kStrict;
  using PythonWriter =
      rapidjson::Writer<rapidjson::StringBuffer, rapidjson::UTF8<>, rapidjson::UTF8<>,
                        rapidjson::CrtAllocator, rapidjson::kWriteNanAndInfFlag>;

  rapidjson::StringBuffer buffer_;
  std::conditional_t<kIsStrict, rapidjson::PrettyWriter<rapidjson::StringBuffer>, PythonWriter>
      writer_{buffer_};
};

using JsonWriter = BasicJsonWriter<JsonStyle::kStrict>;
using LenientWriter = BasicJsonWriter<JsonStyle::kPython>;

}  // namespace numprobe
