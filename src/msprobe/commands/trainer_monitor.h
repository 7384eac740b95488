// msprobe's TrainerMon: its configuration, and its files from a monitor's observations.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "monitor/tables.h"

namespace numprobe::msprobe {

struct TrainerConfig {
  std::set<std::string, std::less<>> switches;  // The keys that are true.
  std::vector<std::string> targets;
  std::vector<std::string> ops;
  std::vector<std::string> ranks;
  std::vector<std::string> appended;    // The first and the last time of an earlier output folder.
  std::vector<std::string> code_lines;  // Python's patterns for the stacks of collectives.
  std::map<std::string, std::vector<std::string>> feature_targets;  // By the name of a hook.
  std::string format = "csv";
  int64_t start_step = 0;
  int64_t step_interval = 1;
  int64_t collect_times = 100'000'000;
  int64_t step_count_per_record = 1;
  int64_t ndigits = 6;
  double eps = 1e-8;
  std::optional<double> turbulence;
  std::optional<double> largest;  // Set by the rule AnomalyNan; infinite without a threshold.
  std::vector<std::string> warnings;

  [[nodiscard]] bool has(std::string_view key) const { return switches.contains(key); }
  void set(const std::string& key, bool is_on);
  // Throws Error for one that is not known.
  void set_ops(const std::vector<std::string>& names);
  // For a monitor that begins in `step`, as JSON.
  [[nodiscard]] std::string monitor_options(int64_t step, bool has_stages) const;

  // Throws Error.
  static TrainerConfig read(const std::filesystem::path& path);
};

class TrainerFiles {
 public:
  // By the prefix of a sheet, the tag of a tensor and the op.
  using Metrics = std::map<std::string, std::map<std::string, std::map<std::string, double>>>;
  using Figures = std::vector<std::pair<std::string, double>>;

  // With `has_stages`, names begin with the number of their model. `dtypes` precedes their names.
  TrainerFiles(TrainerConfig config, std::filesystem::path folder, bool has_stages,
               std::string dtypes);

  // Before the first step. Of two that squash_name would give one name, the later stays whole.
  void learn_names(const std::vector<std::string>& modules_and_parameters);
  // The hooks of l2_targets that take this module.
  [[nodiscard]] std::vector<std::string> hooks_of(const std::string& module) const;
  // What such a hook has measured in the running step.
  void add_features(const std::string& hook, const std::string& module,
                    std::optional<int64_t> micro_step, const Figures& figures);

  void add(const Observations& step);
  // Other ops begin new sheets.
  void configure(TrainerConfig config);
  [[nodiscard]] Metrics metrics_of(const Observations& step) const;
  [[nodiscard]] const Observations& last_step() const { return last_step_; }

 private:
  struct Label {
    std::string stage;
    std::string name;
    std::string tag;
  };

  struct Features {
    std::string hook;
    std::string module;
    std::optional<int64_t> micro_step;
    Figures figures;
  };

  // The stage, and the name in it, of a module or a parameter.
  [[nodiscard]] std::pair<std::string, std::string> split_stage(const std::string& path) const;
  [[nodiscard]] std::pair<std::string, std::string> shown_name(const std::string& path) const;
  [[nodiscard]] Label label_of(const std::string& prefix, const Observation& one, int rank) const;
  [[nodiscard]] std::string prefix_of(const Observation& one) const;
  [[nodiscard]] double figure(const Observation& one, std::string_view op) const;
  [[nodiscard]] double rounded(double value) const;
  SheetFile& sheet_for(const std::string& prefix, int64_t step, bool with_micro_steps,
                       const std::vector<std::string>& columns);
  void add_row(const Features& features, const Observations& step);
  void add_histograms(const Observations& step);
  void add_row(const std::string& prefix, const Observation& one, const Observations& step);
  void watch(const std::string& tag, std::string_view op, double value, const Observation& one,
             const Observations& step);

  TrainerConfig config_;
  std::filesystem::path folder_;
  bool has_stages_;
  std::string dtypes_;
  std::map<std::string, std::unique_ptr<SheetFile>> sheets_;
  std::map<std::string, std::string> short_names_;
  std::vector<Features> features_;
  Observations last_step_;
  int64_t steps_ = 0;
  int64_t calls_ = 0;
  EventFiles events_;
  EventFiles histograms_;
  std::vector<std::pair<std::string, double>> scalars_;
  std::map<std::string, double> averages_;
  std::map<std::string, std::string> anomalies_;  // Each as JSON.
};

}  // namespace numprobe::msprobe
