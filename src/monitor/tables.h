// A monitored run for other programs. These throw Error.
#pragma once

#include <filesystem>
#include <map>
#include <memory>

#include "base/sheet_file.h"
#include "monitor/observation.h"

namespace numprobe {

// One row for each observation.
class MonitorSheet {
 public:
  MonitorSheet(const std::filesystem::path& path, DistributionRequest distribution);

  void add(const Observations& step);

 private:
  DistributionRequest distribution_;
  std::unique_ptr<SheetFile> file_;
};

// TensorBoard's event files, in a folder for each rank.
class EventFiles {
 public:
  // `subfolder` lies within each rank's.
  EventFiles(std::filesystem::path folder, DistributionRequest distribution,
             std::string subfolder = "")
      : folder_(std::move(folder)),
        distribution_(std::move(distribution)),
        subfolder_(std::move(subfolder)) {}

  void add(const Observations& step);
  void add_scalars(int rank, int64_t step, const std::vector<std::pair<std::string, double>>& tags);

 private:
  void append(int rank, int64_t step, const std::string& values);

  std::filesystem::path folder_;
  DistributionRequest distribution_;
  std::string subfolder_;
  std::map<int, std::filesystem::path> files_;
};

// Such as "(-inf, 0]" and "(0, inf)".
std::vector<std::string> bin_names(const std::vector<double>& bounds);

}  // namespace numprobe
