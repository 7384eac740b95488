#include "import/msprobe/dump_run.h"

#include <fmt/core.h>

#include <ranges>

#include "import/msprobe/dump_shelf.h"
#include "import/msprobe/dump_step.h"
#include "import/msprobe/dump_tree.h"

namespace numprobe {
namespace {

using Files = std::map<int64_t, std::vector<std::filesystem::path>>;  // By step.

class DumpedSteps : public StepSource {
 public:
  DumpedSteps(int rank, Files files, std::shared_ptr<Workers> workers,
              std::shared_ptr<DumpShelf> shelf)
      : rank_(rank),
        files_(std::move(files)),
        workers_(std::move(workers)),
        shelf_(std::move(shelf)) {}

  [[nodiscard]] std::vector<int64_t> steps() const override {
    const auto numbers = files_ | std::views::keys;
    return {numbers.begin(), numbers.end()};
  }

  Step load(int64_t number) override {
    StepBuilder builder(number, rank_);
    bool is_whole = true;
    for (const std::filesystem::path& file : files_.at(number)) {
      const std::shared_ptr<const MsprobeDump> held = shelf_->read(file);
      const MsprobeDump& dump = *held;
      add_entries(dump, {dump, shelf_->summarised, *workers_, unread_}, builder);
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
  std::shared_ptr<DumpShelf> shelf_;
  Unread unread_;
  std::set<std::string> cut_off_;
};

}  // namespace

std::optional<Run> open_msprobe_dump(const std::filesystem::path& path,
                                     std::shared_ptr<DumpShelf> shelf) {
  std::map<int, Files> ranks;
  for (const DumpLocation& location : find_msprobe_dumps(path))
    ranks[location.rank][location.step].push_back(location.file);
  if (ranks.empty()) return std::nullopt;
  const std::shared_ptr<Workers> workers = make_thread_pool();
  if (!shelf) shelf = std::make_shared<DumpShelf>();
  const int world_size = ranks.size() == 1 ? 1 : ranks.rbegin()->first + 1;
  std::map<int, Trace> traces;
  for (auto& [rank, files] : ranks) {
    traces.emplace(rank,
                   Trace(path, {rank, world_size}, {{"source", "msprobe"}},
                         std::make_unique<DumpedSteps>(rank, std::move(files), workers, shelf)));
  }
  return Run(path, std::move(traces));
}

}  // namespace numprobe
