#pragma once

#include <span>
#include <vector>

#include "graph/whole_tensors.h"
#include "judge/carried_errors.h"
#include "judge/totals.h"
#include "trace/run.h"

namespace numprobe {

// Golden, target.
using FedErrors = std::pair<CollectiveErrors, CollectiveErrors>;
using RankPair = std::pair<int, int>;
// By step and target rank, then by golden rank.
using TotalsByStep = std::map<std::tuple<int64_t, int, int>, Totals>;

// Judges pairs of ranks that somebody else holds.
class RankDelegates {
 public:
  RankDelegates() = default;
  RankDelegates(const RankDelegates&) = delete;
  RankDelegates& operator=(const RankDelegates&) = delete;
  virtual ~RankDelegates() = default;

  // Removes the pairs that it takes on.
  virtual void take_on(std::vector<RankPair>& pairs, int64_t first_step) = 0;
  // Each starts the work, calls `own` meanwhile, and adds the results.
  virtual void feed(int64_t step, FedErrors& fed, const std::function<void()>& own) = 0;
  virtual void judge(int64_t step, const FedErrors& fed, TotalsByStep& by_step,
                     const std::function<void()>& own) = 0;
};

// Judges steps of some ranks, several at a time.
class RankComparer {
 public:
  // `tick` is told of each step of a rank that is done, and of shares of one.
  RankComparer(const Run& golden, const Run& target, const RunCompareOptions& options,
               std::vector<RankPair> pairs, int64_t first_step,
               std::function<void(double, bool)> tick = {},
               const TokenComparison* tokens = nullptr);

  // Whether the runs are split differently, so that shards must be put together first.
  static bool needs_wholes(const Run& golden, const Run& target, int64_t step);
  void gather_wholes(int64_t step);

  // Adds what these ranks feed into collectives.
  void feed(int64_t step, FedErrors& fed);
  // Hands the totals over in order, as they come.
  void judge(std::span<const int64_t> steps, const FedErrors& fed,
             const std::function<void(TotalsByStep&&)>& take);

  [[nodiscard]] const ModuleNames& names() const { return names_; }

 private:
  struct StepJob;
  using Batch = std::vector<std::unique_ptr<StepJob>>;

  void in_batches(std::span<const int64_t> steps, const FedErrors& fed,
                  const std::function<void(Batch&)>& use);
  void prepare(StepJob& job, const FedErrors& fed, Workers& workers, bool is_alone);
  [[nodiscard]] Graph load_graph(const Trace& trace, int64_t step,
                                 const WholeTensors& wholes) const;
  void decide(StepJob& job);
  [[nodiscard]] std::vector<double> measure_noise(const Graph& golden, Workers& workers) const;

  const Run& golden_;
  const Run& target_;
  const RunCompareOptions& options_;
  std::vector<RankPair> pairs_;
  int64_t first_step_;
  std::function<void(double, bool)> tick_;
  const TokenComparison* tokens_;
  std::shared_ptr<const Operators> operators_;
  ModuleNames names_;
  std::optional<Run> noise_;
  std::pair<WholeTensors, WholeTensors> wholes_;
  CarriedErrorStore carried_errors_;
  std::unique_ptr<Workers> workers_ = make_thread_pool();
};

void add_fed(const FedErrors& part, FedErrors& all);

}  // namespace numprobe
