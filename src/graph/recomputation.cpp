#include "graph/recomputation.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "graph/fingerprint.h"

namespace numprobe {
namespace {

// Where in the program a call is.
uint64_t site_of(const Step& step, CallId id) {
  const Call& call = step.calls[id];
  Fingerprint site;
  site.add(call.name).add(call.module).add(static_cast<uint64_t>(call.kind));
  const Frame* source = call.is_operation() ? step.source_of(id) : nullptr;
  // A layer of the framework has no line of its own, and its caller's differs on recomputation.
  if (source != nullptr && source == &step.frames[call.stack]) site.add(source->line);
  for (const Slot& slot : call.outputs) site.add(step.values[slot.value].shape());
  return site.value();
}

uint64_t site_and_inputs(const Step& step, CallId id, uint64_t site) {
  Fingerprint key;
  key.add(site);
  bool has_tensors = false;
  for (const Slot& slot : step.calls[id].inputs) {
    const Summary* summary = step.statistics_of(slot.value);
    has_tensors = has_tensors || summary != nullptr;
    if (summary != nullptr) key.add(summary->digest);
  }
  return has_tensors ? key.value() : 0;
}

}  // namespace

std::vector<CallId> originals_of(const Step& step) {
  std::vector<CallId> originals(step.calls.size());
  std::iota(originals.begin(), originals.end(), 0);
  if (std::ranges::none_of(step.calls, [](const Call& call) { return call.has(kRecomputed); })) {
    return originals;
  }
  std::unordered_map<uint64_t, std::vector<CallId>> by_site;
  std::unordered_map<uint64_t, std::vector<CallId>> by_inputs;
  // Recomputation runs in forward order, so the original follows that of the call before.
  CallId previous = 0;
  const auto first_after_previous = [&](const std::vector<CallId>& candidates) {
    const auto next = std::ranges::upper_bound(candidates, previous);
    return next != candidates.end() ? *next : candidates.back();
  };
  for (CallId id = 1; id < step.call_end(); ++id) {
    const Call& call = step.calls[id];
    if (call.kind == CallKind::kNode) previous = 0;
    if (call.phase != Phase::kForward || call.is_state()) continue;
    const uint64_t site = site_of(step, id);
    const uint64_t inputs = site_and_inputs(step, id, site);
    if (!call.has(kRecomputed)) {
      by_site[site].push_back(id);
      if (inputs != 0) by_inputs[inputs].push_back(id);
      continue;
    }
    const auto same_inputs = by_inputs.find(inputs);
    const auto same_site = by_site.find(site);
    if (same_inputs != by_inputs.end()) {
      previous = originals[id] = first_after_previous(same_inputs->second);
    } else if (same_site != by_site.end() && (previous != 0 || same_site->second.size() == 1)) {
      previous = originals[id] = first_after_previous(same_site->second);
    } else {
      originals[id] = 0;
    }
  }
  return originals;
}

}  // namespace numprobe
