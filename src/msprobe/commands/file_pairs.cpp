#include "msprobe/commands/file_pairs.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/error.h"

namespace numprobe::msprobe {
namespace {

namespace fs = std::filesystem;

// The ranks in order, by step and part.
using Steps = std::map<std::pair<int64_t, std::string>, std::vector<DumpLocation>>;

Steps chosen_steps(const fs::path& path, const CompareRequest& request) {
  Steps steps;
  for (const DumpLocation& dump : dumps_at(path)) {
    if (request.steps.contains(dump.step) && request.ranks.contains(dump.rank)) {
      steps[{dump.step, dump.part}].push_back(dump);
    }
  }
  return steps;
}

// Equally many ranks pair by position, others by number.
const DumpLocation* partner(const std::vector<DumpLocation>& golden,
                            const std::vector<DumpLocation>& target, size_t position) {
  if (golden.size() == target.size()) return &golden[position];
  const auto found = std::ranges::find(golden, target[position].rank, &DumpLocation::rank);
  return found != golden.end() ? &*found : nullptr;
}

}  // namespace

std::vector<DumpLocation> dumps_at(const fs::path& path) {
  if (!fs::exists(path)) throw Error(fmt::format("{} does not exist.", path.string()));
  std::vector<DumpLocation> dumps = find_msprobe_dumps(path);
  if (dumps.empty()) {
    throw Error(fmt::format(
        "{} holds no dump.json or debug.json. Give such a file, or a folder such as dump/step0. "
        "`numprobe compare` and `numprobe nan` read MindSpore's kernel dumps and numprobe's runs.",
        path.string()));
  }
  return dumps;
}

std::vector<FilePair> pair_files(const CompareRequest& request, const Console& console) {
  const Steps target = chosen_steps(request.target, request);
  Steps golden = chosen_steps(request.golden, request);
  // Two single steps are compared whatever their numbers.
  if (golden.size() == 1 && target.size() == 1) {
    golden = Steps{{target.begin()->first, golden.begin()->second}};
  }
  std::vector<FilePair> pairs;
  for (const auto& [step, ranks] : target) {
    std::string suffix = step.second.empty() || target.size() == 1 ? "" : '_' + step.second;
    if (target.size() > 1) suffix += fmt::format("_step{}", step.first);
    for (size_t i = 0; i < ranks.size(); ++i) {
      const DumpLocation* other = partner(golden[step], ranks, i);
      if (other == nullptr) {
        console.warn(fmt::format("{} has no golden partner.", ranks[i].file.string()));
        continue;
      }
      const bool names_rank = fs::is_directory(request.target) && !ranks[i].rank_folder.empty();
      pairs.push_back(
          {*other, ranks[i], names_rank ? suffix + '_' + ranks[i].rank_folder : suffix});
    }
  }
  if (pairs.empty()) {
    throw Error(fmt::format(
        "{} and {} share no chosen step and rank. Give two dump.json files to compare any two.",
        request.target.string(), request.golden.string()));
  }
  return pairs;
}

}  // namespace numprobe::msprobe
