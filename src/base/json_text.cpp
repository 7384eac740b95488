#include "base/json_text.h"

#include <fmt/core.h>
#include <rapidjson/error/en.h>
#include <rapidjson/writer.h>

#include <algorithm>

#include "base/error.h"

namespace numprobe {

rapidjson::Document parse_json(std::string_view text) {
  if (text.starts_with("\xff\xfe")) throw Error("it is UTF-16. Save it as UTF-8.");
  rapidjson::Document document;
  document.Parse<rapidjson::kParseIterativeFlag | rapidjson::kParseNanAndInfFlag>(text.data(),
                                                                                  text.size());
  if (document.HasParseError()) {
    throw Error(fmt::format("line {}: {}",
                            1 + std::ranges::count(text.substr(0, document.GetErrorOffset()), '\n'),
                            rapidjson::GetParseError_En(document.GetParseError())));
  }
  return document;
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
