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
    Whole& whole = wholes_[key];
    const bool is_new = whole.counts.emplace(value.shard->offset, value.summary->count).second;
    whole.is_sum = value.shard->partial;
    if (is_new ||
        (whole.is_sum && !whole.parts.contains({value.shard->offset, value.summary->digest}))) {
      whole.summary = merge(whole.summary, *value.summary);
      whole.parts.emplace(value.shard->offset, value.summary->digest);
    }
  }
}

void WholeTensors::complete(Step& step) const {
  for (const auto& [id, key] : shard_keys(step)) {
    Value& value = step.values[id];
    const auto found = wholes_.find(key);
    if (found == wholes_.end() || !value.shard) continue;
    const Whole& whole = found->second;
    int64_t count = 0;
    for (const auto& [offset, elements] : whole.counts) count += elements;
    if (count != element_count(value.shard->whole_shape) * (is_complex(value.dtype) ? 2 : 1))
      continue;
    Summary summary = whole.summary;
    if (whole.is_sum) {
      // Only the sketch of a sum follows from its terms; the extremes are bounds.
      const auto terms = static_cast<double>(whole.parts.size());
      summary = {.count = count,
                 .nans = std::min(whole.summary.non_finite(), count),
                 .min = summary.min * terms,
                 .max = summary.max * terms,
                 .norm = length(summary.sketch),
                 .digest = ~summary.digest,
                 .pattern = summary.pattern,
                 .sketch = summary.sketch};
    }
    value.layout = Layout::row_major(value.shard->whole_shape);
    value.summary = std::make_shared<Summary>(summary);
    value.content = nullptr;
    value.shard.reset();
    value.has_exact_extremes = !whole.is_sum;
  }
}

}  // namespace numprobe
