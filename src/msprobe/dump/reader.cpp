#include "msprobe/dump/reader.h"

#include <fmt/format.h>

#include <ranges>

#include "dialects/standard_reader.h"
#include "msprobe/dump/dialect.h"
#include "msprobe/dump/dump_cache.h"
#include "msprobe/dump/dump_step.h"
#include "msprobe/dump/dump_tree.h"

namespace numprobe::msprobe {
namespace {

using Files = std::map<int64_t, std::vector<std::filesystem::path>>;  // By step.

class DumpedSteps : public StepSource {
 public:
  DumpedSteps(int rank, Files files, std::shared_ptr<Workers> workers,
              std::shared_ptr<DumpCache> cache)
      : rank_(rank),
        files_(std::move(files)),
        workers_(std::move(workers)),
        cache_(std::move(cache)) {}

  [[nodiscard]] std::vector<int64_t> steps() const override {
    const auto numbers = files_ | std::views::keys;
    return {numbers.begin(), numbers.end()};
  }

  Step load(int64_t number) override {
    StepBuilder builder(number, rank_);
    bool is_whole = true;
    for (const std::filesystem::path& file : files_.at(number)) {
      const std::shared_ptr<const MsprobeDump> held = cache_->read(file);
      const MsprobeDump& dump = *held;
      add_entries(dump, {dump, cache_->summarised, *workers_, unread_}, builder);
      if (!dump.is_cut_off) continue;
      is_whole = false;
      cut_off_.insert(fmt::format("{} is cut off. Its {} whole entries were read.", file.string(),
                                  dump.entries.size()));
    }
    return std::move(builder).finish(is_whole);
  }

  [[nodiscard]] std::vector<std::string> caveats() const override {
    std::vector<std::string> caveats = unread_.caveats("compared by their statistics alone");
    caveats.insert(caveats.end(), cut_off_.begin(), cut_off_.end());
    return caveats;
  }

 private:
  int rank_;
  Files files_;
  std::shared_ptr<Workers> workers_;
  std::shared_ptr<DumpCache> cache_;
  Unread unread_;
  std::set<std::string> cut_off_;
};

std::optional<Run> open_dump(const std::filesystem::path& path, std::shared_ptr<DumpCache> cache) {
  std::map<int, Files> ranks;
  for (const DumpLocation& location : find_msprobe_dumps(path))
    ranks[location.rank][location.step].push_back(location.file);
  if (ranks.empty()) return std::nullopt;
  const std::shared_ptr<Workers> workers = make_thread_pool();
  if (!cache) cache = std::make_shared<DumpCache>();
  const int world_size = ranks.size() == 1 ? 1 : ranks.rbegin()->first + 1;
  std::map<int, Trace> traces;
  for (auto& [rank, files] : ranks) {
    traces.emplace(rank,
                   Trace(path, {rank, world_size}, {{"source", "msprobe"}},
                         std::make_unique<DumpedSteps>(rank, std::move(files), workers, cache)));
  }
  return Run(path, std::move(traces));
}

// Against a dump, a run that has such files beside its traces is read from those.
void prefer_dumps(Run& golden, Run& target) {
  if (golden.first().fact("source") == target.first().fact("source")) return;
  for (Run* run : {&golden, &target}) {
    if (!run->first().fact("source").empty()) continue;
    if (std::optional<Run> dump = open_dump(run->path(), {})) *run = std::move(*dump);
  }
}

}  // namespace

Reader reader(std::shared_ptr<DumpCache> cache) {
  Reader both = standard_reader();
  both.open = [open = both.open, cache = std::move(cache)](const std::filesystem::path& path,
                                                           const Extent& extent) {
    std::optional<Run> dump = traces_in(path).empty() ? open_dump(path, cache) : std::nullopt;
    return dump ? std::move(*dump) : open(path, extent);
  };
  both.dialects.insert(both.dialects.begin(), {&translate_api});
  both.is_run = [](const std::filesystem::path& path) {
    return !traces_in(path).empty() || std::filesystem::exists(path / "dump.json");
  };
  both.prefer_same_format = &prefer_dumps;
  both.advice_on_unseen_work =
      "Dump at level mix with risk_level ALL, or through numprobe.msprobe, which records every "
      "operator.";
  return both;
}

}  // namespace numprobe::msprobe
