// msprobe's TrainerMonitorV2: its configuration, and its files from a monitor's observations.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "monitor/tables.h"

namespace numprobe::msprobe {

struct MonitorV2Config {
  struct Section {
    std::vector<std::string> ops{"min", "max", "mean", "norm", "nans"};
    std::vector<std::string> targets;  // Parts of the names of modules.
    bool by_micro_step = false;
    bool has_inputs = false;  // Of collectives.
    std::optional<int64_t> micro_steps;
  };

  std::map<std::string, Section, std::less<>> sections;  // Those that are enabled.
  std::string framework;
  std::string output_dir = "./";
  NumberSet ranks;
  int64_t start_step = 0;
  int64_t stop_step = INT32_MAX;
  int64_t step_interval = 1;
  int64_t collect_times = 100'000'000;
  int64_t step_count_per_record = 1;
  bool follows_optimizer = true;
  std::vector<std::string> code_lines;  // Python's patterns for the stacks of collectives.
  bool only_lists_collectives = false;
  std::vector<std::string> warnings;

  // As JSON.
  [[nodiscard]] std::string monitor_options() const;

  // Throws Error.
  static MonitorV2Config read(const std::filesystem::path& path);
};

class MonitorV2Files {
 public:
  // With `has_stages`, names begin with the number of their model.
  MonitorV2Files(MonitorV2Config config, bool has_stages, std::optional<int64_t> micro_steps);

  void add(const Observations& step);

 private:
  SheetFile& sheet_for(const std::string& section, const Observations& step);
  void add_row(const std::string& section, std::string_view scope, const Observation& one,
               const Observations& step, int64_t micro_step);

  MonitorV2Config config_;
  bool has_stages_;
  std::optional<int64_t> micro_steps_;
  int64_t first_step_ = -1;  // Of the open sheets.
  std::map<std::string, std::unique_ptr<SheetFile>> sheets_;
};

}  // namespace numprobe::msprobe
