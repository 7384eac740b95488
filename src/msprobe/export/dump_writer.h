#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "check/sensitivity.h"
#include "msprobe/export/entries.h"
#include "trace/run.h"

namespace numprobe {

// Writes steps of a trace as msprobe's folders. Its methods throw Error.
class DumpWriter {
 public:
  explicit DumpWriter(DumpConfig config)
      : config_(std::move(config)), reactions_(config_.preheats ? config_.preheat_steps : 0) {}

  // Into "{dump_path}/step{N}/{process}". A step may be written again when it has grown.
  // Returns a warning if the configuration leaves none of its entries.
  std::string write(const Trace& trace, int64_t number, const std::string& process);

 private:
  // For the tasks that look for something: the entries in which it shows.
  std::vector<const Entry*> hits_among(const std::vector<const Entry*>& entries, const Step& step);
  [[nodiscard]] std::string data_json(const Trace& trace, const Step& step,
                                      const std::vector<const Entry*>& entries,
                                      const std::vector<const Entry*>& hits,
                                      const std::filesystem::path& folder) const;

  DumpConfig config_;
  ReactionJudge reactions_;
  std::map<int64_t, int64_t> hits_by_step_;
};

// All steps of a run, with their tensors if it has any. Returns the number of folders.
int64_t export_as_msprobe(const Run& run, const std::filesystem::path& output,
                          const NumberSet& steps, const NumberSet& ranks);

}  // namespace numprobe
