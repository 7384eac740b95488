// The folders of an msprobe dump: [graph/ or pynative/]stepN/rankR/dump.json.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace numprobe {

struct DumpLocation {
  int rank = 0;  // The processes in `procPID` folders count from 0, in the order of their PIDs.
  int64_t step = 0;
  std::string rank_folder;     // "rank", "rank3" or "proc4711"; empty if it lies in none.
  std::string part;            // "graph" or "pynative" where MindSpore splits a dump; else empty.
  std::filesystem::path file;  // dump.json, or else debug.json.
};

// `path` is a dump's root, a step's folder, a rank's folder or one .json file. Ordered by rank,
// step and part; empty if it is no msprobe dump.
std::vector<DumpLocation> find_msprobe_dumps(const std::filesystem::path& path);

}  // namespace numprobe
