#include "cluster/cluster.h"

#include <fmt/format.h>

#include <algorithm>

#include "trace/wire.h"

namespace numprobe {
namespace {

class RemoteSteps final : public StepSource {
 public:
  RemoteSteps(TraceOutline own, std::function<std::string(int64_t)> fetch)
      : outline(std::move(own)), fetch_(std::move(fetch)) {}

  [[nodiscard]] std::vector<int64_t> steps() const override { return outline.steps; }
  [[nodiscard]] std::vector<std::string> caveats() const override { return outline.caveats; }
  Step load(int64_t number) override {
    const auto trace = std::make_shared<Trace>(Trace::of_excerpt(fetch_(number)));
    Step step = trace->load(number);
    step.rank = outline.process.rank;
    step.owner = trace;
    return step;
  }

  const TraceOutline outline;

 private:
  std::function<std::string(int64_t)> fetch_;
};

}  // namespace

Cluster::Cluster(std::vector<std::filesystem::path> paths, int workers, Transport transport)
    : paths_(std::move(paths)),
      workers_(workers),
      transport_(std::move(transport)),
      holders_(paths_.size()) {}

Run Cluster::gather(size_t run, const Extent& extent) {
  const std::filesystem::path& path = paths_[run];
  holders_[run].clear();
  std::map<int, Trace> traces;
  const auto open_own = [&] {
    for (const auto& [rank, file] : traces_in(path)) {
      Trace& trace = traces.try_emplace(rank, file, extent).first->second;
      if (traces.size() > 1) trace.put_aside();
      holders_[run][rank].push_back(0);
    }
  };
  ask_all([&](int) { return to_wire(Question::kDescribe, run, extent); }, open_own,
          [&](int worker, const std::string& answer) {
            for (TraceOutline& outline : from_wire<std::vector<TraceOutline>>(answer)) {
              const int rank = outline.process.rank;
              holders_[run][rank].push_back(worker);
              auto source = std::make_unique<RemoteSteps>(
                  std::move(outline), std::bind_front(&Cluster::fetch, this, worker, run, rank));
              const TraceOutline& own = source->outline;
              traces.try_emplace(rank, own.path, own.process,
                                 Trace::Facts(own.facts.begin(), own.facts.end()),
                                 std::move(source), own.interruption);
            }
          });
  if (traces.empty()) throw Error(fmt::format("No worker sees a trace in {}.", path.string()));
  return {path, std::move(traces), true};
}

std::string Cluster::answer_of(int worker) {
  const std::optional<std::string> answer = transport_.receive(worker);
  if (answer && answer->starts_with('+')) return answer->substr(1);
  if (answer) throw Error(fmt::format("Worker {}: {}", worker, answer->substr(1)));
  std::vector<int64_t> ranks;
  for (const auto& [rank, holders] : holders_.front()) {
    if (std::ranges::count(holders, worker) > 0) ranks.push_back(rank);
  }
  throw Error(fmt::format("Worker {} is lost{}, so there is no verdict.", worker,
                          ranks.empty() ? "" : ", with rank " + format_ranges(ranks)));
}

void Cluster::ask_all(const std::function<std::string(int)>& question,
                      const std::function<void()>& own,
                      const std::function<void(int, const std::string&)>& take) {
  for (int worker = 1; worker < workers_; ++worker) {
    transport_.send(worker, question(worker));
    early_answers_[worker].reset();
  }
  own();
  for (int worker = 1; worker < workers_; ++worker) {
    const std::optional<std::string> early = early_answers_.extract(worker).mapped();
    take(worker, early ? *early : answer_of(worker));
  }
}

std::string Cluster::fetch(int worker, size_t run, int rank, int64_t step) {
  const std::scoped_lock lock(fetching_);
  if (const auto open = early_answers_.find(worker); open != early_answers_.end() && !open->second)
    open->second = answer_of(worker);
  transport_.send(worker, to_wire(Question::kFetch, run, rank, step));
  return answer_of(worker);
}

int Cluster::worker_for(int rank, size_t last) const {
  std::vector<int> able = holders_.front().at(rank);
  std::erase_if(
      able, [&](int worker) { return std::ranges::count(holders_[last].at(rank), worker) == 0; });
  return able.empty() ? 0 : able[static_cast<size_t>(rank) % able.size()];
}

void Cluster::take_on(std::vector<RankPair>& pairs, int64_t first_step) {
  std::map<int, std::vector<RankPair>> shares;
  for (const RankPair& pair : pairs) shares[worker_for(pair.first, 1)].push_back(pair);
  pairs = shares[0];
  ask_all([&](int worker) { return to_wire(Question::kTakeOn, shares[worker], first_step); }, [] {},
          [](int, const std::string&) {});
}

void Cluster::feed(int64_t step, FedErrors& fed, const std::function<void()>& own) {
  ask_all([&](int) { return to_wire(Question::kFeed, step); }, own,
          [&](int, const std::string& answer) { add_fed(from_wire<FedErrors>(answer), fed); });
}

void Cluster::judge(int64_t step, const FedErrors& fed, TotalsByStep& by_step,
                    const std::function<void()>& own) {
  ask_all([question = to_wire(Question::kJudge, step, fed)](int) { return question; }, own,
          [&](int, const std::string& answer) { by_step.merge(from_wire<TotalsByStep>(answer)); });
}

AnyComparison Cluster::compare(RunCompareOptions options) {
  options.delegates = this;
  return compare_opened(
      [&](const Extent& extent) { return RunPair{gather(0, extent), gather(1, extent)}; }, options);
}

NanSearch Cluster::find_nan(const Reader& reader, const NumberSet& steps,
                            const Progress& progress) {
  const Run run = gather(0, {steps, {}});
  std::map<int, std::vector<int64_t>> shares;
  for (const auto& [rank, holders] : holders_[0]) shares[worker_for(rank, 0)].push_back(rank);
  return numprobe::find_nan(reader, run, steps, progress, [&](const std::vector<int64_t>& some) {
    NanScans scans;
    ask_all([&](int worker) { return to_wire(Question::kScan, some, shares[worker]); },
            [&] { scans = scan_for_nan(reader, run, some, shares[0]); },
            [&](int, const std::string& answer) { scans.merge(from_wire<NanScans>(answer)); });
    return scans;
  });
}

}  // namespace numprobe
