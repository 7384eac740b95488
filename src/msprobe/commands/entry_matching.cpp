#include "msprobe/commands/entry_matching.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <unordered_map>

namespace numprobe::msprobe {
namespace {

using Direction = EntryName::Direction;

// The entries of both dumps that count as the same operation, by their positions.
struct Group {
  std::vector<size_t> golden;
  std::vector<size_t> target;
};

struct Groups {
  std::unordered_map<std::string, Group> by_key;
  std::vector<const Group*> of_golden;
  std::vector<const Group*> of_target;
};

// Where a framework keeps an API that the other has under the first of these.
constexpr std::array<std::array<std::string_view, 4>, 7> kCounterparts{{
    {"Mint", "Torch", "Functional", "Tensor"},
    {"MintFunctional", "Functional", "Torch", "Tensor"},
    {"MintDistributed", "Distributed", "Distributed", "Distributed"},
    {"Functional", "MintFunctional", "Torch", "Mint"},
    {"Torch", "Mint", "Functional", "Tensor"},
    {"Tensor", "Torch", "Mint", "Functional"},
    {"Distributed", "MintDistributed", "MintDistributed", "MintDistributed"},
}};

// A whole name, or else the longest that is part of it.
std::string renamed_cell(std::string cell, const Renames& cells) {
  if (const auto whole = cells.find(cell); whole != cells.end()) return whole->second;
  const Renames::value_type* best = nullptr;
  for (const auto& rename : cells) {
    if (cell.find(rename.first) == std::string::npos) continue;
    if (best == nullptr || rename.first.size() > best->first.size()) best = &rename;
  }
  return best ? cell.replace(cell.find(best->first), best->first.size(), best->second) : cell;
}

// Cells and modules share a key. Fuzzy matching ignores a module's class and an API's number.
std::string key_of(const EntryName& name, std::string callee, const Renames& cells, bool is_fuzzy) {
  if (name.is_module()) {
    callee = renamed_cell(callee.substr(callee.find('.') + 1), cells);
    if (is_fuzzy) callee = callee.substr(0, callee.rfind('.') + 1) + std::to_string(name.number);
  }
  return callee.append(name.is_module() ? "/" : ":").append(to_string(name.direction));
}

using Classes = std::unordered_map<std::string, std::string>;  // By the module's path.

std::string scope_of(const DumpEntry& entry, const DumpParents& parents) {
  const EntryName& name = entry.name;
  if (name.is_module()) return name.path;
  // A backward call lacks a parent where no input of the module needs a gradient.
  auto parent = parents.find(fmt::format("{}.{}.forward", callee_of(name), name.number));
  if (parent == parents.end()) parent = parents.find(entry.full_name);
  const std::string path = parent != parents.end() ? EntryName::parse(parent->second).path : "";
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

// For each entry, its place in the model and its direction as one text, with children renamed as
// `layers` says. An API is a child of the module that calls it, which construct.json tells.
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

std::vector<std::string> golden_keys(const DumpPair& dumps, const Mappings& mappings) {
  if (mappings.layers) return layer_scopes(dumps.golden, {});
  std::vector<std::string> keys;
  keys.reserve(dumps.golden.entries.size());
  for (const DumpEntry& entry : dumps.golden.entries) {
    keys.push_back(key_of(entry.name, callee_of(entry.name), {}, mappings.is_fuzzy));
  }
  return keys;
}

std::vector<std::string> target_keys(const DumpPair& dumps, const Mappings& mappings,
                                     const Groups& golden) {
  if (mappings.layers) return layer_scopes(dumps.target, *mappings.layers);
  const bool crosses = dumps.golden.framework != dumps.target.framework;
  std::vector<std::string> keys;
  for (const DumpEntry& entry : dumps.target.entries) {
    const auto key_for = [&](const std::string& callee) {
      return key_of(entry.name, callee, mappings.cells, mappings.is_fuzzy);
    };
    const std::string callee = callee_of(entry.name);
    const auto api = mappings.apis.find(callee);
    std::string& key =
        keys.emplace_back(key_for(api != mappings.apis.end() ? api->second.golden_api : callee));
    if (!crosses || api != mappings.apis.end()) continue;
    for (const auto& prefixes : kCounterparts) {
      if (prefixes[0] != entry.name.prefix) continue;
      for (const std::string_view prefix : prefixes) {
        if (!golden.by_key.contains(key))
          key = key_for(std::string(prefix) + '.' + entry.name.name);
      }
    }
  }
  return keys;
}

// The number of a backward call is that of its forward, which recomputation shifts. Numbers mean
// nothing either if several APIs stand for one.
bool pairs_by_order(const Group& group, const DumpPair& dumps) {
  const EntryName& first = dumps.target.entries[group.target.front()].name;
  return first.direction == Direction::kBackward ||
         std::ranges::any_of(group.target, [&](size_t position) {
           const EntryName& name = dumps.target.entries[position].name;
           return name.prefix != first.prefix || name.name != first.name;
         });
}

void pair_group(const Group& group, const DumpPair& dumps, bool by_order,
                std::vector<const DumpEntry*>& partners) {
  if (group.golden.empty() || group.target.empty()) return;
  if (by_order || pairs_by_order(group, dumps)) {
    for (size_t i = 0; i < std::min(group.golden.size(), group.target.size()); ++i) {
      partners[group.target[i]] = &dumps.golden.entries[group.golden[i]];
    }
    return;
  }
  std::unordered_map<int64_t, const DumpEntry*> by_number;
  for (const size_t position : group.golden) {
    by_number.emplace(dumps.golden.entries[position].name.number, &dumps.golden.entries[position]);
  }
  for (const size_t position : group.target) {
    partners[position] = by_number[dumps.target.entries[position].name.number];
  }
}

// Keeps the order of both, and after a mismatch takes the nearest pair.
void pair_in_sequence(const Groups& groups, const DumpPair& dumps,
                      std::vector<const DumpEntry*>& partners) {
  const auto first_within = [](const std::vector<size_t>& positions, size_t from, size_t reach) {
    const auto found = std::ranges::lower_bound(positions, from);
    return found != positions.end() && *found <= from + reach ? std::optional(*found)
                                                              : std::nullopt;
  };
  const size_t targets = groups.of_target.size();
  const size_t goldens = groups.of_golden.size();
  size_t target = 0;
  size_t golden = 0;
  for (size_t reach = 0; target + reach < targets || golden + reach < goldens;) {
    std::optional<size_t> in_target = target + reach;
    std::optional<size_t> in_golden;
    if (*in_target < targets) {
      in_golden = first_within(groups.of_target[*in_target]->golden, golden, reach);
    }
    if (!in_golden && golden + reach < goldens) {
      in_golden = golden + reach;
      in_target = first_within(groups.of_golden[*in_golden]->target, target, reach);
    }
    ++reach;
    if (!in_target || !in_golden) continue;
    partners[*in_target] = &dumps.golden.entries[*in_golden];
    target = *in_target + 1;
    golden = *in_golden + 1;
    reach = 0;
  }
}

}  // namespace

std::string callee_of(const EntryName& name) {
  std::string callee = name.prefix + '.';
  if (!name.path.empty()) callee.append(name.path).append(".");
  return callee.append(name.name);
}

std::vector<const DumpEntry*> match_entries(const DumpPair& dumps, const Mappings& mappings) {
  Groups groups;
  for (std::string& key : golden_keys(dumps, mappings)) {
    Group& group = groups.by_key[std::move(key)];
    group.golden.push_back(groups.of_golden.size());
    groups.of_golden.push_back(&group);
  }
  for (std::string& key : target_keys(dumps, mappings, groups)) {
    Group& group = groups.by_key[std::move(key)];
    group.target.push_back(groups.of_target.size());
    groups.of_target.push_back(&group);
  }
  std::vector<const DumpEntry*> partners(dumps.target.entries.size());
  if (mappings.is_fuzzy) {
    pair_in_sequence(groups, dumps, partners);
    return partners;
  }
  for (const Group& group : groups.by_key | std::views::values) {
    pair_group(group, dumps, mappings.layers.has_value(), partners);
  }
  return partners;
}

}  // namespace numprobe::msprobe
