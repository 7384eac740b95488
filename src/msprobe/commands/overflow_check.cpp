#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/file.h"
#include "msprobe/commands/commands.h"
#include "msprobe/commands/earliest.h"
#include "msprobe/commands/file_pairs.h"
#include "msprobe/commands/spelling.h"
#include "msprobe/dump/json_members.h"

namespace numprobe::msprobe {
namespace {

using Side = DumpLeaf::Side;

bool holds_non_finite(const DumpEntry& entry, Side side) {
  return std::ranges::any_of(entry.leaves, [&](const DumpLeaf& leaf) {
    return leaf.side == side &&
           (!std::isfinite(leaf.max.value_or(0)) || !std::isfinite(leaf.min.value_or(0)));
  });
}

// Uninitialised memory may hold NaN or Inf, and a fill may write them on purpose.
bool is_exempt(const EntryName& name) {
  return !name.is_module() && (name.name.starts_with("empty") ||
                               name.name.starts_with("new_empty") || name.name.starts_with("fill"));
}

bool is_anomaly(const DumpEntry& entry) {
  return holds_non_finite(entry, Side::kOutput) && !holds_non_finite(entry, Side::kInput) &&
         !holds_non_finite(entry, Side::kKeyword) && !is_exempt(entry.name);
}

std::string describe(const DumpEntry& entry, const DumpLocation& location) {
  const DumpParents parents = read_msprobe_parents(location.file.parent_path());
  const DumpStacks stacks = read_msprobe_stacks(location.file.parent_path());
  std::vector<std::string_view> chain{entry.full_name};
  // The bound ends a circle of parents.
  for (auto link = parents.find(entry.full_name);
       link != parents.end() && !link->second.empty() && chain.size() <= parents.size();
       link = parents.find(link->second)) {
    chain.emplace_back(link->second);
  }
  std::ranges::reverse(chain);
  const Mapping file = map_input(location.file);
  return fmt::format(
      R"({{"op_name": {}, "data_info": {}, "construct_info": {}, "stack_info": {}}})",
      json_string(entry.full_name), json_value_at(text_of(file), entry.offset), json_list(chain),
      json_list(frame_texts(stacks.find(entry.full_name))));
}

Timeline timeline_of(const DumpLocation& location, const Console& console) {
  const MsprobeDump dump = read_msprobe_dump(location.file);
  if (dump.is_cut_off) {
    console.warn(fmt::format("{} is cut off after {} whole entries.", location.file.string(),
                             dump.entries.size()));
  }
  Timeline timeline;
  timeline.rank = location.rank;
  bool has_warned = false;
  for (const DumpEntry& entry : dump.entries) {
    timeline.add_entry(entry);
    if (timeline.first) continue;
    if (is_anomaly(entry)) {
      timeline.set_first_anomaly(entry, describe(entry, location));
    } else if (!has_warned && holds_non_finite(entry, Side::kInput)) {
      has_warned = true;
      console.warn(fmt::format("{}: {} takes NaN or Inf that no recorded call made.",
                               location.file.string(), entry.full_name));
    }
  }
  return timeline;
}

}  // namespace

void check_overflow(const std::filesystem::path& input, const std::filesystem::path& output,
                    const Console& console) {
  std::map<int64_t, std::vector<DumpLocation>> steps;
  for (const DumpLocation& location : dumps_at(input)) steps[location.step].push_back(location);
  for (const auto& [step, locations] : steps) {
    std::vector<Timeline> ranks;
    for (const DumpLocation& location : locations) ranks.push_back(timeline_of(location, console));
    const std::vector<const Timeline*> first = earliest_anomalies(ranks);
    if (first.empty()) continue;
    const auto path =
        result_path(output, fmt::format("anomaly_analyze_{}.json", nanosecond_stamp()));
    write_output(path, anomalies_json(first));
    console.say(fmt::format("{}: the first NaN or Inf comes from {} in step {} on rank {}",
                            path.string(), first[0]->first_name, step, first[0]->rank));
    return;
  }
  console.say("No recorded call turns finite inputs into NaN or Inf.");
}

}  // namespace numprobe::msprobe
