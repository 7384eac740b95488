#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "trace/trace.h"

namespace numprobe {

// The traces of all ranks of one recording.
class Run {
 public:
  // `path` is a run's folder or one of its traces. Throws Error if it is neither.
  explicit Run(std::filesystem::path path);
  // For imports. Nothing tells which ranks were meant to be there, so none counts as missing.
  Run(std::filesystem::path path, std::map<int, Trace> traces)
      : path_(std::move(path)), traces_(std::move(traces)), is_folder_(false) {}

  // Takes in what has been written since, as Trace::catch_up() does.
  void catch_up();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const std::map<int, Trace>& traces() const { return traces_; }
  [[nodiscard]] const Trace& first() const { return traces_.begin()->second; }
  [[nodiscard]] std::vector<int64_t> ranks() const;
  [[nodiscard]] std::vector<int64_t> steps() const;  // That any rank has.
  [[nodiscard]] std::vector<std::string> caveats() const;

  // Ranks that were to be recorded and left no trace.
  [[nodiscard]] std::vector<int64_t> missing_ranks() const;

  // One step of one rank, the first of each by default. Throws Error if it was not recorded.
  [[nodiscard]] Step load(std::optional<int> rank, std::optional<int64_t> step) const;

 private:
  std::filesystem::path path_;
  std::map<int, Trace> traces_;
  bool is_folder_;
};

// The traces in a folder, by rank. Empty if there is no such folder.
std::map<int, std::filesystem::path> traces_in(const std::filesystem::path& folder);

void remove_trace(const std::filesystem::path& trace);

}  // namespace numprobe
