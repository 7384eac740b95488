#pragma once

#include <set>
#include <string>
#include <vector>

#include "monitor/alerts.h"

namespace numprobe {

// docs/monitoring.md describes each option. Steps and ranks are the recorder's.
struct MonitorOptions {
  std::set<Quantity> quantities{Quantity::kInitialWeight, Quantity::kGradient, Quantity::kWeight};
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  int64_t every = 1;
  DistributionRequest distribution;
  AlertOptions alerts;
  int64_t record_on_alert = 0;

  // Not options of `monitor`: for packages that write its observations in another format.
  int64_t every_from = 0;
  bool quiet = false;             // No warning for an alert.
  bool checksum = false;          // The CRC-32 of the elements as float32.
  bool first_directions = false;  // Of first moments too.

  // Throws Error, which names the option and what it takes.
  static MonitorOptions from_json(std::string_view json);
  // Those that a run was monitored with. Throws Error if it was not monitored.
  static MonitorOptions of(const Run& run);
};

}  // namespace numprobe
