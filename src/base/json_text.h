#pragma once

#include <rapidjson/document.h>

#include <initializer_list>
#include <string>
#include <string_view>

namespace numprobe {

// Throws Error, which names the line.
rapidjson::Document parse_json(std::string_view text);

// The same, but numbers stay text, and comments and trailing commas pass.
rapidjson::Document parse_json_as_typed(std::string_view text);

// `text` must be an object.
std::string json_without(std::string_view text, std::initializer_list<const char*> keys);

}  // namespace numprobe
