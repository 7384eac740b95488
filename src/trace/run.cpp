#include "trace/run.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <thread>

#include "base/in_parallel.h"
#include "base/number_set.h"
#include "trace/compiled.h"
#include "trace/following.h"

namespace numprobe {

namespace fs = std::filesystem;

// The others are put aside, so that memory does not grow with the ranks.
constexpr size_t kMostTracesAtHand = 2;

std::map<int, fs::path> traces_in(const fs::path& folder) {
  std::map<int, fs::path> traces;
  if (!fs::is_directory(folder)) return traces;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (const auto rank = rank_of_trace(entry.path())) traces.emplace(*rank, entry.path());
  }
  return traces;
}

void remove_trace(const fs::path& trace) {
  for (const auto& [number, file] : step_files_of(trace)) {
    fs::remove(tensors_path(file));
    fs::remove(file);
  }
  std::error_code ignored;
  fs::remove(steps_path(trace), ignored);
  fs::remove(tensors_path(trace));
  fs::remove(trace);
}

Run::Run(fs::path path, const Extent& extent)
    : path_(std::move(path)), is_folder_(fs::is_directory(path_)) {
  if (!fs::exists(path_)) throw Error(fmt::format("{} does not exist.", path_.string()));
  if (!is_folder_) {
    Trace trace(path_, extent);
    traces_.emplace(trace.process().rank, std::move(trace));
    return;
  }
  const std::map<int, fs::path> found = traces_in(path_);
  const std::vector<std::pair<int, fs::path>> files(found.begin(), found.end());
  std::vector<std::optional<Trace>> opened(files.size());
  in_parallel(*make_thread_pool(), files.size(), [&](size_t i) {
    Trace& trace = opened[i].emplace(files[i].second, extent);
    if (i >= kMostTracesAtHand) trace.put_aside();
  });
  for (const auto& [rank, file] : files) {
    const int recorded =
        traces_.emplace(rank, std::move(*opened[traces_.size()])).first->second.process().rank;
    if (recorded != rank) {
      throw Error(fmt::format("{} was recorded by rank {}. Give it its name back.", file.string(),
                              recorded));
    }
  }
  if (traces_.empty()) {
    throw Error(fmt::format("{} is not a numprobe run: it has no rank0.trace or the like.",
                            path_.string()));
  }
  check_one_job();
}

Run::Run(fs::path path, std::map<int, Trace> traces, bool is_folder)
    : path_(std::move(path)), traces_(std::move(traces)), is_folder_(is_folder) {
  check_one_job();
}

const Trace& Run::first() const {
  const auto found =
      std::ranges::find_if(traces_, [](const auto& item) { return item.second.has_steps(); });
  return (found == traces_.end() ? traces_.begin() : found)->second;
}

void Run::check_one_job() const {
  const Trace& one = first();
  for (const auto& [rank, trace] : traces_) {
    // Ranks that were chosen may come from one launch each on purpose.
    if (!trace.fact("ranks").empty()) continue;
    if (trace.fact("job").empty() || one.fact("job").empty() ||
        trace.fact("job") == one.fact("job"))
      continue;
    throw Error(fmt::format(
        "{} holds traces of two jobs: {} and {}. Move them apart, or name one file.",
        path_.string(), one.path().filename().string(), trace.path().filename().string()));
  }
}

size_t Run::steps_at_once() const {
  // A step takes several times its file's size in memory.
  constexpr size_t kMostBytes = size_t{32} << 20;
  if (std::ranges::any_of(traces_, [](const auto& item) { return item.second.is_imported(); }))
    return 1;
  return std::clamp<size_t>(kMostBytes / first().bytes_per_step(), 1,
                            size_t{2} * std::max(std::thread::hardware_concurrency(), 1U));
}

void Run::catch_up() {
  for (auto& [rank, trace] : traces_) trace.catch_up();
  for (const auto& [rank, file] : traces_in(path_)) {
    const auto [item, is_new] = traces_.try_emplace(rank, file);
    if (is_new && traces_.size() > kMostTracesAtHand) item->second.put_aside();
  }
}

std::vector<int64_t> Run::ranks() const {
  const auto ranks = traces_ | std::views::keys;
  return {ranks.begin(), ranks.end()};
}

std::vector<int64_t> Run::steps() const {
  std::set<int64_t> steps;
  for (const auto& [rank, trace] : traces_) {
    for (const int64_t step : trace.steps()) steps.insert(step);
  }
  return {steps.begin(), steps.end()};
}

std::vector<int64_t> Run::missing_ranks() const {
  std::vector<int64_t> missing;
  if (!is_folder_) return missing;
  const NumberSet wanted = NumberSet::parse(first().fact("ranks"), "ranks");
  for (int rank = 0, end = first().process().world_size; rank < end; ++rank) {
    if (wanted.contains(rank) && !traces_.contains(rank)) missing.push_back(rank);
  }
  return missing;
}

std::vector<std::string> Run::caveats() const {
  std::vector<std::string> caveats;
  if (const std::string_view golden = first().fact(kFollowFact); !golden.empty()) {
    caveats.push_back(fmt::format(
        "{} is no real training: it followed {}, and was given its {}.", path_.string(), golden,
        first().fact(kSubstituteFact).empty() ? "inputs, weights and gradients in each module"
                                              : "results for some modules"));
  }
  const auto any_has = [&](std::string_view seen) {
    return std::ranges::any_of(
        traces_, [&](const auto& one) { return one.second.fact(kCompiledFact) == seen; });
  };
  if (any_has(kSeenWithOtherBits)) {
    caveats.push_back(fmt::format(
        "{}: looking at the modules inside a compiled graph changed the bits of its results. The "
        "run went on with those of the plain graph, so a fault of its fused kernels shows only "
        "there.",
        path_.string()));
  } else if (any_has(kSeenWithSameBits)) {
    caveats.push_back(fmt::format(
        "{}: modules inside compiled graphs were seen, and the results kept their bits.",
        path_.string()));
  }
  if (const auto missing = missing_ranks(); !missing.empty()) {
    caveats.push_back(
        fmt::format("{} has no trace of rank {}.", path_.string(), format_ranges(missing)));
  }
  for (const auto& [rank, trace] : traces_) {
    for (std::string& caveat : trace.caveats()) caveats.push_back(std::move(caveat));
  }
  return caveats;
}

Step Run::load(std::optional<int> rank, std::optional<int64_t> step) const {
  if (rank && !traces_.contains(*rank)) {
    throw Error(fmt::format("{}: rank {} was not recorded (has {}). Choose one with --rank.",
                            path_.string(), *rank, format_ranges(ranks())));
  }
  const Trace& trace = rank ? traces_.at(*rank) : first();
  const std::vector<int64_t> numbers = trace.steps();
  if (numbers.empty()) throw Error(fmt::format("{} holds no step.", trace.path().string()));
  if (step && !trace.has_step(*step)) {
    throw Error(fmt::format("{}: step {} was not recorded (has {}). Choose one with --step.",
                            trace.path().string(), *step, format_ranges(numbers)));
  }
  return trace.load(step.value_or(numbers.front()));
}

std::vector<int64_t> common_steps(const Run& golden, const Run& target, const NumberSet& choice) {
  std::vector<int64_t> steps;
  std::ranges::set_intersection(golden.steps(), target.steps(), std::back_inserter(steps));
  std::erase_if(steps, [&](int64_t number) { return !choice.contains(number); });
  return steps;
}

}  // namespace numprobe
