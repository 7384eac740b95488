#include "monitor/drift.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "base/number_set.h"
#include "graph/fingerprint.h"

namespace numprobe {

void DriftWatch::add(const Observations& step) {
  step_ = step.step;
  const auto initial = step.of(Quantity::kInitialWeight);
  if (!groups_.contains(step.rank)) {
    if (initial.empty()) return;
    Fingerprint group;
    for (const auto& [name, weight] : initial)
      group.add(name).add(weight->shard || weight->has(kSplit) ? 0 : weight->summary.digest);
    groups_[step.rank] = group.value();
  }
  const auto gradients = step.of(Quantity::kGradient);
  size_t position = 0;
  for (const Observation& one : step.all) {
    if (one.quantity != Quantity::kWeight) continue;
    ++position;
    if (one.has(kSplit) || one.summary.count == 0 || one.summary.non_finite() > 0) continue;
    const Key key(groups_[step.rank], position, one.name, one.shard ? one.shard->offset : Dims{});
    Copy& copy = copies_[key][one.summary.digest];
    const auto gradient = gradients.find(one.name);
    copy.summary = one.summary;
    copy.gradient = gradient == gradients.end() ? 0 : gradient->second->summary.digest;
    copy.ranks.push_back(step.rank);
  }
}

std::vector<Alert> DriftWatch::end_step() {
  std::vector<Alert> alerts;
  for (const auto& [key, by_digest] : std::exchange(copies_, {})) {
    const auto& [group, position, name, offset] = key;
    if (by_digest.size() < 2 || !drifted_.emplace(group, name).second) continue;
    std::vector<const Copy*> copies;
    for (const Copy& copy : by_digest | std::views::values) copies.push_back(&copy);
    std::ranges::sort(copies, {}, [](const Copy* copy) {
      return std::pair(-std::ssize(copy->ranks), copy->ranks.front());
    });
    const Copy& usual = *copies[0];
    const Copy& odd = *copies[1];
    const bool by_gradient = usual.gradient != odd.gradient;
    alerts.push_back(
        {AlertKind::kDrift, step_, static_cast<int>(odd.ranks.front()), 0,
         by_gradient ? Quantity::kGradient : Quantity::kWeight, name,
         fmt::format(
             "{} on rank {} is {:.2g} (relative) from that on rank {}.{}", name,
             format_ranges(odd.ranks),
             length(odd.summary.sketch - usual.summary.sketch) / usual.summary.norm,
             format_ranges(usual.ranks),
             by_gradient ? " Its gradient was not reduced, or was changed after that." : ""),
         static_cast<double>(position)});
  }
  return alerts;
}

bool DriftWatch::lacks_replicas() const {
  const auto groups = groups_ | std::views::values;
  return groups_.size() > 1 && std::set(groups.begin(), groups.end()).size() == groups_.size();
}

}  // namespace numprobe
