#pragma once

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/file.h"

namespace numprobe {

inline constexpr ptrdiff_t kMostYamlValues = 1'000'000;

[[noreturn]] inline void refuse(const YAML::Node& node, const std::string& advice) {
  throw YAML::Exception(node.Mark(), advice);
}

// Returns what `read` makes of the documents of a file. Throws Error, which names the file and the
// line.
template <typename Read>
auto read_yaml_documents(const std::filesystem::path& path, const Read& read) {
  const Mapping file = map_input(path);
  // The library takes 500 bytes for a value, and each comes with one of these characters.
  const auto separates = [](char c) { return c == ',' || c == ':' || c == '\n'; };
  if (std::ranges::count_if(text_of(file), separates) > kMostYamlValues)
    throw Error(path.string() + ": it has over 1,000,000 values.");
  try {
    return read(YAML::LoadAll(std::string(text_of(file))));
  } catch (const YAML::Exception& error) {
    throw Error(fmt::format("{}: line {}: {}.", path.string(), std::max(error.mark.line, 0) + 1,
                            error.msg));
  }
}

// For a file of one document.
template <typename Read>
auto read_yaml(const std::filesystem::path& path, const Read& read) {
  return read_yaml_documents(path, [&](const std::vector<YAML::Node>& documents) {
    if (documents.size() > 1 && !documents[1].IsNull())
      refuse(documents[1], "it has a second document");
    return read(documents.empty() ? YAML::Node() : documents[0]);
  });
}

// Empty if `parent` lacks the key.
inline std::vector<std::string> texts_under(const YAML::Node& parent, const std::string& key) {
  const YAML::Node list = parent[key];
  std::vector<std::string> texts;
  if (!list || list.IsNull()) return texts;
  if (!list.IsSequence()) refuse(list, key + " must be a list, such as [a, b]");
  for (const YAML::Node& item : list) {
    if (!item.IsScalar()) refuse(item, key + " must list names or numbers");
    texts.push_back(item.Scalar());
  }
  return texts;
}

}  // namespace numprobe
