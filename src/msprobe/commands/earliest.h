// Which of the ranks' anomalies came first, as far as their communication tells.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "msprobe/dump/dump_file.h"

namespace numprobe::msprobe {

struct Exchange {
  enum class Role : uint8_t { kMember, kSender, kReceiver };

  std::string channel;  // The nth calls on a channel belong together.
  Role role = Role::kMember;
};

// A rank's communication in one step, and its first anomaly.
struct Timeline {
  int rank = 0;
  std::vector<Exchange> exchanges;   // All of the step.
  std::optional<std::string> first;  // The JSON object that describes the anomaly.
  std::string first_name;
  size_t exchanges_before = 0;
  bool is_exchange = false;  // The anomaly is the last of those.

  // Call for each entry in order.
  void add_entry(const DumpEntry& entry);
  // Takes the entry passed last for the first anomaly.
  void set_first_anomaly(const DumpEntry& entry, std::string json);
};

// Those whose anomaly no other can have caused.
std::vector<const Timeline*> earliest_anomalies(const std::vector<Timeline>& ranks);

// {"rank_N": [anomaly]}
std::string anomalies_json(const std::vector<const Timeline*>& anomalies);

}  // namespace numprobe::msprobe
