#include "msprobe/dump/dump_tree.h"

#include <algorithm>
#include <tuple>

#include "base/number_set.h"

namespace numprobe {
namespace {

namespace fs = std::filesystem;

// A part, a step and a rank.
constexpr int kDeepestFolder = 3;

bool is_part(std::string_view name) { return name == "graph" || name == "pynative"; }

bool is_rank(std::string_view name) {
  return name == "rank" || number_after("rank", name).value_or(INT64_MAX) <= INT32_MAX ||
         number_after("proc", name);
}

DumpLocation locate(const fs::path& file) {
  DumpLocation location;
  location.file = file;
  fs::path folder = fs::absolute(file).lexically_normal().parent_path();
  if (const std::string name = folder.filename(); is_rank(name)) {
    location.rank_folder = name;
    location.rank = static_cast<int>(number_after("rank", name).value_or(0));
    folder = folder.parent_path();
  }
  if (const auto step = number_after("step", folder.filename().string())) {
    location.step = *step;
    folder = folder.parent_path();
  }
  if (is_part(folder.filename().string())) location.part = folder.filename();
  return location;
}

void search(const fs::path& folder, int depth, std::vector<DumpLocation>& found) {
  std::error_code ignored;
  for (const char* name : {"dump.json", "debug.json"}) {
    if (!fs::is_regular_file(folder / name, ignored)) continue;
    found.push_back(locate(folder / name));
    return;
  }
  if (depth == kDeepestFolder) return;
  for (const fs::directory_entry& child : fs::directory_iterator(folder, ignored)) {
    const std::string name = child.path().filename();
    if (is_part(name) || is_rank(name) || number_after("step", name)) {
      search(child.path(), depth + 1, found);
    }
  }
}

// Within each step, as a second run into the same folder leaves other PIDs. They follow the ranks
// of that step, so that no two folders share a number.
void number_processes(std::vector<DumpLocation>& found) {
  const auto pid = [](const DumpLocation& one) { return number_after("proc", one.rank_folder); };
  std::ranges::sort(found, {}, [&](const DumpLocation& one) {
    return std::tuple(one.part, one.step, pid(one), one.rank);
  });
  for (size_t i = 1; i < found.size(); ++i) {
    const DumpLocation& before = found[i - 1];
    if (pid(found[i]) && before.step == found[i].step && before.part == found[i].part) {
      found[i].rank = before.rank + (before.rank < INT32_MAX ? 1 : 0);
    }
  }
}

}  // namespace

std::vector<DumpLocation> find_msprobe_dumps(const fs::path& path) {
  std::vector<DumpLocation> found;
  if (std::error_code ignored; fs::is_regular_file(path, ignored)) {
    if (path.extension() == ".json") found.push_back(locate(path));
    return found;
  }
  search(path, 0, found);
  number_processes(found);
  std::ranges::sort(found, {},
                    [](const DumpLocation& one) { return std::tie(one.rank, one.step, one.part); });
  return found;
}

}  // namespace numprobe
