// A monitored run for other programs. These throw Error.
#pragma once

#include <filesystem>
#include <fstream>
#include <map>
#include <memory>

#include "monitor/observation.h"
#include "report/sheet_file.h"

namespace numprobe {

// One row for each observation.
class MonitorSheet {
 public:
  MonitorSheet(const std::filesystem::path& path, CensusRequest census);

  void add(const Observations& step);

 private:
  CensusRequest census_;
  std::unique_ptr<SheetFile> file_;
};

// TensorBoard's event files, in a folder for each rank.
class EventFiles {
 public:
  EventFiles(std::filesystem::path folder, CensusRequest census)
      : folder_(std::move(folder)), census_(std::move(census)) {}

  void add(const Observations& step);
  void add_scalars(int rank, int64_t step, const std::vector<std::pair<std::string, double>>& tags);

 private:
  void append(int rank, int64_t step, const std::string& values);

  std::filesystem::path folder_;
  CensusRequest census_;
  std::map<int, std::filesystem::path> files_;
};

// Such as "(-inf, 0]" and "(0, inf)".
std::vector<std::string> bin_names(const std::vector<double>& bounds);

}  // namespace numprobe
