// An analysis by several processes, each of which sees some of the ranks' traces. Worker 0 asks and
// merges; the others answer.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "compare/any_comparison.h"
#include "judge/rank_comparer.h"
#include "nan/search.h"

namespace numprobe {

enum class Question : uint8_t { kDescribe, kFetch, kTakeOn, kFeed, kJudge, kScan };

// What a worker tells of a trace.
struct TraceOutline {
  std::string path;
  Process process;
  std::map<std::string, std::string> facts;
  std::vector<int64_t> steps;
  std::vector<std::string> caveats;
  std::string interruption;

  auto fields() { return std::tie(path, process, facts, steps, caveats, interruption); }
};

// Messages between worker 0 and another, in order. `receive` gives nothing if that worker is lost.
struct Transport {
  std::function<void(int, const std::string&)> send;
  std::function<std::optional<std::string>(int)> receive;
};

// Worker 0. Its methods throw Error, which names a worker that is lost.
class Cluster final : public RankDelegates {
 public:
  // `paths` are the run, or the golden run and the target.
  Cluster(std::vector<std::filesystem::path> paths, int workers, Transport transport);

  AnyComparison compare(RunCompareOptions options);
  NanSearch find_nan(const Reader& reader, const NumberSet& steps, const Progress& progress);

  void take_on(std::vector<RankPair>& pairs, int64_t first_step) override;
  void feed(int64_t step, FedErrors& fed, const std::function<void()>& own) override;
  void judge(int64_t step, const FedErrors& fed, TotalsByStep& by_step,
             const std::function<void()>& own) override;

  std::string fetch(int worker, size_t run, int rank, int64_t step);

 private:
  Run gather(size_t run, const Extent& extent);
  // A worker that sees this rank of the runs up to `last`; 0 if there is none.
  [[nodiscard]] int worker_for(int rank, size_t last) const;
  void ask_all(const std::function<std::string(int)>& question, const std::function<void()>& own,
               const std::function<void(int, const std::string&)>& take);
  std::string answer_of(int worker);

  std::vector<std::filesystem::path> paths_;
  int workers_;
  Transport transport_;
  std::mutex fetching_;
  // Of the workers that have been asked. An answer is here if a fetch had to get past it.
  std::map<int, std::optional<std::string>> early_answers_;
  std::vector<std::map<int, std::vector<int>>> holders_;  // By run and rank.
};

// Any other worker: answers until worker 0 is done or lost.
void serve_cluster(const std::vector<std::filesystem::path>& paths,
                   const RunCompareOptions& options, const Transport& transport);

}  // namespace numprobe
