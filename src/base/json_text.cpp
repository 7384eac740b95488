#include "base/json_text.h"

#include <fmt/format.h>
#include <rapidjson/error/en.h>
#include <rapidjson/writer.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace numprobe {
namespace {

template <unsigned Flags>
rapidjson::Document parse_with(std::string_view text) {
  if (text.starts_with("\xff\xfe")) throw Error("it is UTF-16. Save it as UTF-8.");
  rapidjson::Document document;
  document.Parse<Flags | rapidjson::kParseIterativeFlag | rapidjson::kParseNanAndInfFlag |
                 rapidjson::kParseValidateEncodingFlag>(text.data(), text.size());
  if (document.HasParseError()) {
    const rapidjson::ParseErrorCode code = document.GetParseError();
    throw Error(fmt::format(
        "line {}: {}", 1 + std::ranges::count(text.substr(0, document.GetErrorOffset()), '\n'),
        code == rapidjson::kParseErrorStringInvalidEncoding && valid_utf8(text) != text
            ? "it is in another encoding, such as GBK. Save it as UTF-8."
            : rapidjson::GetParseError_En(code)));
  }
  return document;
}

}  // namespace

rapidjson::Document parse_json(std::string_view text) { return parse_with<0>(text); }

rapidjson::Document parse_json_as_typed(std::string_view text) {
  return parse_with<rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseCommentsFlag |
                    rapidjson::kParseTrailingCommasFlag>(text);
}

std::string json_without(std::string_view text, std::initializer_list<const char*> keys) {
  rapidjson::Document document = parse_json(text);
  for (const char* key : keys) document.RemoveMember(key);
  rapidjson::StringBuffer buffer;
  rapidjson::Writer writer(buffer);
  document.Accept(writer);
  return buffer.GetString();
}

}  // namespace numprobe
