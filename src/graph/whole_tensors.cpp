#include "graph/whole_tensors.h"

#include <algorithm>

#include "graph/fingerprint.h"

namespace numprobe {
namespace {

// Names each sharded value by where it first appears, which is the same on all ranks.
std::map<ValueId, uint64_t> shard_keys(const Step& step) {
  std::map<ValueId, uint64_t> keys;
  std::unordered_map<uint64_t, uint64_t> occurrences;
  for (const Call& call : step.calls) {
    for (const auto* slots : {&call.inputs, &call.outputs}) {
      for (const Slot& slot : *slots) {
        const Value& value = step.values[slot.value];
        if (!value.shard || keys.contains(slot.value)) continue;
        Fingerprint site;
        site.add(call.module)
            .add(call.name)
            .add(slot.name)
            .add(slot.index)
            .add(value.shard->whole_shape);
        site.add(slots == &call.inputs ? 0 : 1);
        const uint64_t occurrence = occurrences[site.value()]++;
        keys.emplace(slot.value, site.add(occurrence).value());
      }
    }
  }
  return keys;
}

}  // namespace

void WholeTensors::add(const Step& step) {
  for (const auto& [id, key] : shard_keys(step)) {
    const Value& value = step.values[id];
    if (!value.summary || !value.shard) continue;
    cuts_.emplace(value.shard->whole_shape, value.shape());
    wholes_[key][value.shard->offset].emplace(step.rank, *value.summary);
  }
}

void WholeTensors::complete(Step& step) const {
  for (const auto& [id, key] : shard_keys(step)) {
    Value& value = step.values[id];
    const auto found = wholes_.find(key);
    if (found == wholes_.end() || !value.shard) continue;
    const bool is_sum = value.shard->partial;
    const auto own = found->second.find(value.shard->offset);
    if (own == found->second.end()) continue;
    // The k-th rank that has one part is in a group with the k-th that has each other.
    const auto group =
        static_cast<size_t>(std::distance(own->second.begin(), own->second.lower_bound(step.rank)));
    Summary summary;
    int64_t count = 0;
    std::set<std::pair<Dims, uint64_t>> terms;  // Offset and digest, as replicas repeat a term.
    for (const auto& [offset, ranks] : found->second) {
      const Summary& part =
          std::next(ranks.begin(), static_cast<ptrdiff_t>(std::min(group, ranks.size() - 1)))
              ->second;
      count += part.count;
      if (!is_sum) summary = merge(summary, part);
      for (const auto& [rank, term] : ranks) {
        if (is_sum && terms.emplace(offset, term.digest).second) summary = merge(summary, term);
      }
    }
    if (count != element_count(value.shard->whole_shape) * (is_complex(value.dtype) ? 2 : 1))
      continue;
    if (is_sum) {
      // Only the sketch of a sum follows from its terms; the extremes are bounds.
      summary = {.count = count,
                 .nans = std::min(summary.non_finite(), count),
                 .min = summary.min * static_cast<double>(terms.size()),
                 .max = summary.max * static_cast<double>(terms.size()),
                 .norm = length(summary.sketch),
                 .digest = ~summary.digest,
                 .pattern = summary.pattern,
                 .sketch = summary.sketch};
    }
    value.layout = Layout::row_major(value.shard->whole_shape);
    value.summary = std::make_shared<Summary>(summary);
    value.content = nullptr;
    value.shard.reset();
    value.has_exact_extremes = !is_sum;
  }
}

}  // namespace numprobe
