#include "msprobe/export/difference_check.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "msprobe/dump/dump_file.h"
#include "msprobe/dump/dump_tree.h"
#include "msprobe/export/entry_writer.h"

namespace numprobe {
namespace {

struct Checked {
  std::vector<Dims> shapes;
  std::vector<std::string> checksums;

  bool operator==(const Checked&) const = default;
};

Checked checked(const Step& step, const std::vector<Slot>& slots) {
  Checked tensors;
  for (const Slot& slot : slots) {
    if (slot.value == 0) continue;
    tensors.shapes.push_back(step.values[slot.value].shape());
    tensors.checksums.push_back(checksum_text(step, slot.value, "md5"));
  }
  return tensors;
}

Checked checked(const DumpEntry& entry, bool outputs) {
  Checked tensors;
  for (const DumpLeaf& leaf : entry.leaves) {
    const bool is_wanted =
        outputs ? leaf.side == DumpLeaf::Side::kOutput : leaf.side <= DumpLeaf::Side::kKeyword;
    if (!is_wanted || leaf.kind != DumpLeaf::Kind::kTensor) continue;
    tensors.shapes.push_back(leaf.shape);
    tensors.checksums.push_back(leaf.md5);
  }
  return tensors;
}

}  // namespace

std::vector<const Entry*> differing_from_bench(const std::vector<const Entry*>& entries,
                                               const Step& step,
                                               const std::filesystem::path& bench) {
  const std::vector<DumpLocation> locations = find_msprobe_dumps(bench);
  const auto location = std::ranges::find_if(locations, [&](const DumpLocation& one) {
    return one.step == step.number && one.rank == step.rank;
  });
  if (location == locations.end()) {
    throw Error(fmt::format("bench_path {} has no dump of step {} and rank {}", bench.string(),
                            step.number, step.rank));
  }
  const MsprobeDump dump = read_msprobe_dump(location->file);
  std::unordered_map<std::string_view, const DumpEntry*> by_name;
  for (const DumpEntry& entry : dump.entries) by_name[entry.full_name] = &entry;
  std::vector<const Entry*> hits;
  for (const Entry* entry : entries) {
    const DumpEntry* other = by_name[entry->name];
    if (other == nullptr || checked(step, entry->inputs) != checked(*other, false)) continue;
    const Checked own = checked(step, entry->outputs);
    const Checked theirs = checked(*other, true);
    if (own.shapes == theirs.shapes && own != theirs) hits.push_back(entry);
  }
  return hits;
}

}  // namespace numprobe
