#include "msprobe/commands/earliest.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace numprobe::msprobe {
namespace {

using Role = Exchange::Role;

bool communicates(const EntryName& name) {
  return name.prefix.ends_with("Distributed") && name.direction == EntryName::Direction::kForward;
}

Exchange exchange_of(const DumpEntry& entry, int rank) {
  const std::string& api = entry.name.name;
  std::string group;
  std::string peer;
  for (const DumpLeaf& leaf : entry.leaves) {
    if (leaf.side == DumpLeaf::Side::kOutput || leaf.path.size() != 1) continue;
    const DumpLeaf::Index& index = leaf.path[0];
    if (leaf.type == "torch.ProcessGroup" || index.key == "group") group = leaf.value;
    if (index.key == "src" || index.key == "dst" || index.position == 1) peer = leaf.value;
  }
  if (api == "send" || api == "isend") return {fmt::format("{}>{}", rank, peer), Role::kSender};
  if (api == "recv" || api == "irecv") return {fmt::format("{}>{}", peer, rank), Role::kReceiver};
  return {api + group, Role::kMember};
}

struct Rendezvous {
  int missing = 0;  // Ranks that give to it and have not arrived.
  int64_t latest = 0;
};

// A rank's logical clock, which counts the exchanges that lead up to a point.
struct Clock {
  const Timeline* timeline = nullptr;
  std::vector<Rendezvous*> rendezvous_points;
  std::vector<int64_t> times{0};  // At the start, and after each exchange so far.
  bool has_arrived = false;

  // Returns whether it moved.
  bool advance(bool is_forced) {
    const size_t next = times.size() - 1;
    if (next == rendezvous_points.size()) return false;
    Rendezvous& rendezvous = *rendezvous_points[next];
    const Role role = timeline->exchanges[next].role;
    if (!has_arrived && role != Role::kReceiver) {
      --rendezvous.missing;
      rendezvous.latest = std::max(rendezvous.latest, times.back());
      return has_arrived = true;
    }
    if (rendezvous.missing > 0 && !is_forced) return false;
    times.push_back(std::max(times.back(), rendezvous.latest) + 1);
    has_arrived = false;
    return true;
  }
};

void run_clocks(std::vector<Clock>& clocks) {
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (Clock& clock : clocks) {
      while (clock.advance(false)) has_moved = true;
    }
    // Asynchronous calls may wait for each other in a circle.
    has_moved =
        has_moved || std::ranges::any_of(clocks, [](Clock& one) { return one.advance(true); });
  }
}

}  // namespace

void Timeline::add_entry(const DumpEntry& entry) {
  if (communicates(entry.name)) exchanges.push_back(exchange_of(entry, rank));
}

void Timeline::set_first_anomaly(const DumpEntry& entry, std::string json) {
  first = std::move(json);
  first_name = entry.full_name;
  exchanges_before = exchanges.size();
  is_exchange = communicates(entry.name);
}

std::vector<const Timeline*> earliest_anomalies(const std::vector<Timeline>& ranks) {
  std::map<std::pair<std::string, int>, Rendezvous> rendezvous_points;
  std::vector<Clock> clocks(ranks.size());
  for (size_t i = 0; i < ranks.size(); ++i) {
    clocks[i].timeline = &ranks[i];
    std::map<std::string, int> uses;
    for (const Exchange& exchange : ranks[i].exchanges) {
      Rendezvous& rendezvous = rendezvous_points[{exchange.channel, uses[exchange.channel]++}];
      if (exchange.role != Role::kReceiver) ++rendezvous.missing;
      clocks[i].rendezvous_points.push_back(&rendezvous);
    }
  }
  run_clocks(clocks);
  std::map<int64_t, std::vector<const Timeline*>> by_time;
  for (const Clock& clock : clocks) {
    const Timeline& rank = *clock.timeline;
    if (!rank.first) continue;
    by_time[2 * clock.times[rank.exchanges_before] - (rank.is_exchange ? 1 : 0)].push_back(&rank);
  }
  return by_time.empty() ? std::vector<const Timeline*>() : by_time.begin()->second;
}

std::string anomalies_json(const std::vector<const Timeline*>& anomalies) {
  std::string json;
  for (const Timeline* rank : anomalies) {
    json +=
        fmt::format("{}\n \"rank_{}\": [{}]", json.empty() ? "" : ",", rank->rank, *rank->first);
  }
  return '{' + json + "\n}\n";
}

}  // namespace numprobe::msprobe
