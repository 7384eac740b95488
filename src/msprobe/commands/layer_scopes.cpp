#include "msprobe/commands/layer_scopes.h"

#include <fmt/core.h>

#include <ranges>
#include <unordered_map>

#include "msprobe/commands/entry_matching.h"

namespace numprobe::msprobe {
namespace {

using Classes = std::unordered_map<std::string, std::string>;  // By the module's path.

std::string scope_of(const DumpEntry& entry, const DumpParents& parents) {
  const EntryName& name = entry.name;
  if (name.is_module()) return name.path;
  // A backward call lacks a parent where no input of the module needs a gradient.
  auto parent = parents.find(fmt::format("{}.{}.forward", callee_of(name), name.number));
  if (parent == parents.end()) parent = parents.find(entry.full_name);
  const std::string path =
      parent != parents.end() ? EntryName::parse(parent->second.name).path : "";
  return path.empty() ? name.name : path + '.' + name.name;
}

// The longest key that is the first parts of `rest`.
const Renames::value_type* rename_for(std::string_view rest, const Renames& children) {
  const Renames::value_type* best = nullptr;
  for (const auto& child : children) {
    const size_t size = child.first.size();
    if (!rest.starts_with(child.first) || (rest.size() > size && rest[size] != '.')) continue;
    if (best == nullptr || size > best->first.size()) best = &child;
  }
  return best;
}

std::string renamed(const std::string& scope, const Classes& classes,
                    const std::map<std::string, Renames>& layers) {
  std::string result;
  auto layer = layers.find("TopLayer");
  for (size_t start = 0; start < scope.size();) {
    const std::string_view rest = std::string_view(scope).substr(start);
    const auto* rename = layer != layers.end() ? rename_for(rest, layer->second) : nullptr;
    const std::string_view part = rename ? rename->first : rest.substr(0, rest.find('.'));
    result.append(start > 0 ? "." : "").append(rename ? rename->second : part);
    // A list such as "layers" is never called, so it has no class, and its parent's renames go on.
    const auto known = classes.find(scope.substr(0, start + part.size()));
    if (known != classes.end()) layer = layers.find(known->second);
    start += part.size() + 1;
  }
  return result;
}

}  // namespace

std::vector<std::string> layer_scopes(const MsprobeDump& dump,
                                      const std::map<std::string, Renames>& layers) {
  const DumpParents parents = read_msprobe_parents(dump.folder);
  Classes classes;
  const auto learn = [&](const EntryName& name) {
    if (name.is_module()) classes.emplace(name.path, name.name);
  };
  for (const std::string& name : parents | std::views::keys) learn(EntryName::parse(name));
  for (const DumpEntry& entry : dump.entries) learn(entry.name);
  std::vector<std::string> scopes;
  scopes.reserve(dump.entries.size());
  for (const DumpEntry& entry : dump.entries) {
    scopes.push_back(fmt::format("{}{}{}", renamed(scope_of(entry, parents), classes, layers),
                                 entry.name.is_module() ? '/' : ':',
                                 to_string(entry.name.direction)));
  }
  return scopes;
}

}  // namespace numprobe::msprobe
