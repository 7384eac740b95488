#pragma once

#include <functional>

#include "graph/graph.h"
#include "trace/run.h"

namespace numprobe {

// The formats and dialects that an analysis can read. Whoever starts it chooses them.
struct Reader {
  // Throws Error if the path holds no run.
  std::function<Run(const std::filesystem::path&, const Extent&)> open;
  std::vector<Dialect> dialects;
  // Whether a folder is a run, though tensor files lie in it.
  bool (*is_run)(const std::filesystem::path&) = [](const std::filesystem::path& path) {
    return !traces_in(path).empty();
  };
  // May open one of two runs again, from files of the other's format.
  void (*prefer_same_format)(Run& golden, Run& target) = [](Run&, Run&) {};
  // How to see more of an imported run.
  std::string_view advice_on_unseen_work{};

  // A rule that one of the runs holds applies to all.
  [[nodiscard]] std::shared_ptr<const Operators> operators_of(
      std::initializer_list<const Run*> runs) const {
    auto operators = std::make_shared<Operators>(dialects);
    for (const Run* run : runs) operators->add_rules(run->first());
    return operators;
  }
};

}  // namespace numprobe
