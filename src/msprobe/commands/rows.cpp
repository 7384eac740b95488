#include "msprobe/commands/rows.h"

#include <algorithm>
#include <array>
#include <set>
#include <unordered_map>

#include "msprobe/commands/spelling.h"

namespace numprobe::msprobe {
namespace {

using Side = DumpLeaf::Side;
using Direction = EntryName::Direction;

// MindSpore's name for a parameter, and PyTorch's.
constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kParameterNames{{
    {"gamma", "weight"},
    {"embedding_table", "weight"},
    {"beta", "bias"},
    {"moving_mean", "running_mean"},
    {"moving_variance", "running_var"},
}};

std::string_view common_name(std::string_view parameter) {
  for (const auto& [mindspore, pytorch] : kParameterNames) {
    if (parameter == mindspore) return pytorch;
  }
  return parameter;
}

bool same_path(const DumpLeaf& a, const DumpLeaf& b, size_t from) {
  if (a.path.size() != b.path.size()) return false;
  for (size_t i = from; i < a.path.size(); ++i) {
    if (a.path[i].position != b.path[i].position || a.path[i].key != b.path[i].key) return false;
  }
  return true;
}

const Renames& renames_for(const ApiMapping& api, Direction direction, Side side) {
  if (direction == Direction::kParametersGrad) return api.gradients;
  if (side == Side::kParameter) return api.parameters;
  // Backward takes the gradients of the outputs, and gives those of the arguments.
  return (side == Side::kOutput) == (direction == Direction::kBackward) ? api.arguments
                                                                        : api.outputs;
}

template <typename Fits>
const DumpLeaf* find_leaf(const DumpEntry& entry, const Fits& fits) {
  const auto found = std::ranges::find_if(entry.leaves, fits);
  return found != entry.leaves.end() ? &*found : nullptr;
}

const DumpLeaf* mapped_partner(const Row& row, const DumpEntry& golden, const ApiMapping& api) {
  const DumpLeaf& leaf = *row.leaf;
  if (leaf.path.empty()) return nullptr;
  const Renames& renames = renames_for(api, row.entry->name.direction, leaf.side);
  const auto rename = renames.find(leaf.path[0].text());
  if (rename == renames.end()) return nullptr;
  return find_leaf(golden, [&](const DumpLeaf& other) {
    return side_name(golden, other) == side_name(*row.entry, leaf) && same_path(leaf, other, 1) &&
           other.path[0].text() == rename->second;
  });
}

const DumpLeaf* partner(const Row& row, const DumpEntry& golden) {
  const DumpLeaf& leaf = *row.leaf;
  const auto is_same_slot = [&](const DumpLeaf& other) {
    return other.side == leaf.side && same_path(leaf, other, 0);
  };
  const auto position = static_cast<size_t>(&leaf - row.entry->leaves.data());
  if (position < golden.leaves.size() && is_same_slot(golden.leaves[position])) {
    return &golden.leaves[position];
  }
  const DumpLeaf* found = find_leaf(golden, is_same_slot);
  if (found != nullptr || leaf.side != Side::kParameter || leaf.path.empty()) return found;
  return find_leaf(golden, [&](const DumpLeaf& other) {
    return other.side == leaf.side && same_path(leaf, other, 1) &&
           common_name(other.path[0].key) == common_name(leaf.path[0].key);
  });
}

void add_rows(const DumpEntry& entry, const DumpEntry* golden, const Mappings& mappings,
              std::vector<Row>& rows) {
  const auto api =
      mappings.apis.empty() ? mappings.apis.end() : mappings.apis.find(callee_of(entry.name));
  for (const Side side : {Side::kInput, Side::kKeyword, Side::kParameter, Side::kOutput}) {
    for (const DumpLeaf& leaf : entry.leaves) {
      if (leaf.side != side || is_p2p_field(leaf)) continue;
      Row& row = rows.emplace_back(Row{&entry, &leaf});
      if (golden == nullptr) continue;
      const DumpLeaf* other = api != mappings.apis.end() ? mapped_partner(row, *golden, api->second)
                                                         : partner(row, *golden);
      if (other != nullptr && other->kind == leaf.kind) row = {&entry, &leaf, golden, other};
    }
  }
}

class DataMapping {
 public:
  DataMapping(const Renames& renames, const MsprobeDump& golden) : renames_(renames) {
    if (renames.empty()) return;
    for (const DumpEntry& entry : golden.entries) {
      golden_[entry.full_name] = {&entry, nullptr};
      for (const DumpLeaf& leaf : entry.leaves) golden_[row_name(entry, leaf)] = {&entry, &leaf};
    }
  }

  using Named = std::pair<const DumpEntry*, const DumpLeaf*>;

  // Null if `name` is not mapped; nulls in it if what it is mapped to does not exist.
  const Named* find(const std::string& name) {
    const auto rename = renames_.find(name);
    if (rename == renames_.end()) return nullptr;
    const Named& named = golden_[rename->second];
    if (named.first != nullptr) used_.insert(name);
    return &named;
  }

  [[nodiscard]] std::vector<std::string> unused() const {
    std::vector<std::string> lines;
    for (const auto& [target, golden] : renames_) {
      if (!used_.contains(target)) lines.push_back(std::string(target).append(": ").append(golden));
    }
    return lines;
  }

 private:
  const Renames& renames_;
  std::unordered_map<std::string, Named> golden_;
  std::set<std::string> used_;
};

}  // namespace

Rows match_rows(const DumpPair& dumps, const Mappings& mappings) {
  const std::vector<const DumpEntry*> partners = match_entries(dumps, mappings);
  DataMapping data(mappings.data, dumps.golden);
  Rows rows;
  for (size_t i = 0; i < partners.size(); ++i) {
    const DumpEntry& entry = dumps.target.entries[i];
    const DataMapping::Named* named = data.find(entry.full_name);
    add_rows(entry, named != nullptr ? named->first : partners[i], mappings, rows.all);
  }
  if (mappings.data.empty()) return rows;
  for (Row& row : rows.all) {
    const DataMapping::Named* named = data.find(row_name(*row.entry, *row.leaf));
    if (named == nullptr) continue;
    const bool fits = named->second != nullptr && named->second->kind == row.leaf->kind;
    row.golden_entry = fits ? named->first : nullptr;
    row.golden = fits ? named->second : nullptr;
  }
  rows.unused_names = data.unused();
  return rows;
}

}  // namespace numprobe::msprobe
