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
  explicit Run(std::filesystem::path path, const Extent& extent = {});
  // For imports. Nothing tells which ranks were meant to be there, so none counts as missing
  // unless they come from folders of our own.
  Run(std::filesystem::path path, std::map<int, Trace> traces, bool is_folder = false);

  // Takes in what has been written since, as Trace::catch_up() does.
  void catch_up();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const std::map<int, Trace>& traces() const { return traces_; }
  [[nodiscard]] const Trace& first() const;  // That has a step, if any has.
  [[nodiscard]] std::vector<int64_t> ranks() const;
  [[nodiscard]] std::vector<int64_t> steps() const;  // That any rank has.
  [[nodiscard]] std::vector<std::string> caveats() const;

  // How many steps may be loaded side by side: 1 if they are large, or not in files of ours.
  [[nodiscard]] size_t steps_at_once() const;

  // Ranks that were to be recorded and left no trace.
  [[nodiscard]] std::vector<int64_t> missing_ranks() const;

  // One step of one rank, the first of each by default. Throws Error if it was not recorded.
  [[nodiscard]] Step load(std::optional<int> rank, std::optional<int64_t> step) const;

 private:
  void check_one_job() const;

  std::filesystem::path path_;
  std::map<int, Trace> traces_;
  bool is_folder_;
};

std::vector<int64_t> common_steps(const Run& golden, const Run& target, const NumberSet& choice);

// The traces in a folder, by rank. Empty if there is no such folder.
std::map<int, std::filesystem::path> traces_in(const std::filesystem::path& folder);

// With its tensors and the files of its steps.
void remove_trace(const std::filesystem::path& trace);

}  // namespace numprobe
