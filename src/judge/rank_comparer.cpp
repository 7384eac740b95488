#include "judge/rank_comparer.h"

#include <fmt/format.h>

#include <algorithm>
#include <future>

#include "base/in_parallel.h"
#include "graph/loss_scale.h"
#include "judge/followed_report.h"
#include "trace/following.h"

namespace numprobe {
namespace {

bool layouts_differ(const Run& golden, const Run& target) {
  return golden.first().process().world_size != target.first().process().world_size;
}

bool has_module(const Graph& step, std::string_view path) {
  return std::ranges::any_of(step.calls, [&](const Call& call) {
    return call.name == path || (call.is_state() && qualified_name(call) == path) ||
           (call.module.starts_with(path) &&
            std::ranges::count(paths_around(call.module), path) > 0);
  });
}

}  // namespace

// One step of one pair of ranks.
struct RankComparer::StepJob {
  int64_t number = 0;
  size_t pair = 0;
  Graph golden;
  Graph target;
  CarriedErrorStore::Both carried;
  StepContext context;
  std::optional<StepDiff> diff;
  Assessment assessment;
  Audit audit;
  Blame blame;
  Totals totals;
};

RankComparer::RankComparer(const Run& golden, const Run& target, const RunCompareOptions& options,
                           std::vector<RankPair> pairs, int64_t first_step,
                           std::function<void(double, bool)> tick, const TokenComparison* tokens)
    : golden_(golden),
      target_(target),
      options_(options),
      pairs_(std::move(pairs)),
      first_step_(first_step),
      tick_(std::move(tick)),
      tokens_(tokens),
      operators_(options.reader.operators_of({&golden, &target})) {
  names_ = options.mapping ? ModuleNames::read(*options.mapping)
                           : ModuleNames::stored_in(target.first());
  if (tokens != nullptr && tokens->report.regroups) names_ = tokens->names;
  names_.entries = options.entry_pairs;
  if (options.noise) noise_ = options.reader.open(*options.noise, {options.steps, {}});
}

// Runs that are split alike are compared shard by shard, which also tells the rank.
bool RankComparer::needs_wholes(const Run& golden, const Run& target, int64_t step) {
  if (layouts_differ(golden, target)) return true;
  if (golden.first().process().world_size == 1) return false;
  const auto cuts_of = [&](const Run& run) {
    WholeTensors wholes;
    if (run.first().has_step(step)) wholes.add(run.first().load(step));
    return wholes.cuts();
  };
  return cuts_of(golden) != cuts_of(target);
}

void RankComparer::gather_wholes(int64_t step) {
  wholes_ = {};
  for (const auto& [run, wholes] :
       {std::pair(&golden_, &wholes_.first), std::pair(&target_, &wholes_.second)}) {
    for (const auto& [rank, trace] : run->traces()) {
      if (trace.has_step(step)) wholes->add(trace.load(step));
    }
  }
}

void RankComparer::in_batches(std::span<const int64_t> steps, const FedErrors& fed,
                              const std::function<void(Batch&)>& use) {
  const size_t most = std::min(golden_.steps_at_once(), target_.steps_at_once());
  Batch batch;
  const auto flush = [&] {
    in_parallel(*workers_, batch.size(), [&](size_t i) {
      prepare(*batch[i], fed, batch.size() == 1 ? *workers_ : *make_thread_pool(1),
              batch.size() == 1);
    });
    use(batch);
    if (tick_) tick_(static_cast<double>(batch.size()), true);
    in_parallel(*workers_, batch.size(), [&](size_t i) { batch[i].reset(); });
    batch.clear();
  };
  for (const int64_t number : steps) {
    for (size_t pair = 0; pair < pairs_.size(); ++pair) {
      if (!golden_.traces().at(pairs_[pair].first).has_step(number) ||
          !target_.traces().at(pairs_[pair].second).has_step(number))
        continue;
      batch.push_back(std::make_unique<StepJob>());
      std::tie(batch.back()->number, batch.back()->pair) = std::pair(number, pair);
      if (batch.size() >= (noise_ ? std::min(most, noise_->steps_at_once()) : most)) flush();
    }
  }
  if (!batch.empty()) flush();
}

Graph RankComparer::load_graph(const Trace& trace, int64_t step, const WholeTensors& wholes) const {
  Graph graph(trace.load(step), operators_);
  wholes.complete(graph);
  graph.restate_arguments();
  return graph;
}

// All that does not depend on the step before.
void RankComparer::prepare(StepJob& job, const FedErrors& fed, Workers& workers, bool is_alone) {
  const Trace& ours = golden_.traces().at(pairs_[job.pair].first);
  const Trace& theirs = target_.traces().at(pairs_[job.pair].second);
  const auto load = [&](const Trace& trace, const WholeTensors& wholes) {
    return load_graph(trace, job.number, wholes);
  };
  std::future<Graph> loading = std::async(is_alone ? std::launch::async : std::launch::deferred,
                                          load, std::cref(ours), std::cref(wholes_.first));
  Graph& target = job.target = load(theirs, wholes_.second);
  Graph& golden = job.golden = loading.get();
  StepContext& context = job.context;
  context.noise = measure_noise(golden, workers);
  if (loss_scale_of(golden) != loss_scale_of(target)) {
    undo_loss_scale(golden);
    undo_loss_scale(target);
  }
  context.golden = {&job.carried.first, &fed.first};
  context.target = {&job.carried.second, &fed.second};
  context.kernels = KernelPrecision::of(ours).or_coarser(KernelPrecision::of(theirs));
  context.exact = options_.exact;
  context.is_followed = !theirs.fact(kFollowFact).empty();
  context.substitutes = substitutes_of(theirs);
  context.tolerated = options_.tolerated;
  if (tokens_ != nullptr) {
    context.packings = tokens_->packings;
    context.regroups = tokens_->report.regroups;
    if (tokens_->report.regroups || !tokens_->report.outputs.empty())
      context.token_level = tokens_->level;
  }
  context.layouts_differ = layouts_differ(golden_, target_);
  context.golden_is_split = ours.process().world_size > theirs.process().world_size;
  context.both_whole = golden.finished && target.finished &&
                       ours.fact("selection") == theirs.fact("selection") &&
                       ours.fact("source") == theirs.fact("source");
  context.both_have_operators = ours.fact("level") != "module" && theirs.fact("level") != "module";
  context.may_use_threads = is_alone;
  if (is_alone && tick_) context.progress = [this](double share) { tick_(share, false); };
  job.diff.emplace(Sides{golden, target}, names_, context, workers);
}

void RankComparer::feed(int64_t step, FedErrors& fed) {
  const FedErrors none;
  in_batches({&step, 1}, none, [&](Batch& batch) {
    in_parallel(*workers_, batch.size(), [&](size_t i) {
      batch[i]->carried = carried_errors_.take(batch[i]->pair);
      batch[i]->diff->propagate_errors();
      carried_errors_.put(batch[i]->pair, batch[i]->carried);
    });
    // A single process that is held against many ranks feeds only once.
    for (const std::unique_ptr<StepJob>& job : batch) {
      if (golden_.traces().size() > 1 || job->pair == 0) job->diff->golden.feed(fed.first);
      if (target_.traces().size() > 1 || job->pair == 0) job->diff->target.feed(fed.second);
    }
  });
}

void RankComparer::decide(StepJob& job) {
  const StepDiff& diff = *job.diff;
  Assessment& assessment = job.assessment;
  assessment.judged.resize(diff.links().size());
  judge_state(diff, assessment);
  judge_operators(diff, assessment);
  if (diff.context.follows_all()) judge_casts(diff, assessment);
  judge_arrivals(diff, assessment);
  judge_epsilons(diff, assessment);
  judge_updates(diff, assessment);
  judge_one_sided(diff, assessment);
  judge_tolerated(diff, assessment);
  job.audit = audit_outcomes(diff, assessment);
  job.blame = resolve_blame(diff, assessment, job.audit);
  if (!job.blame.excused.empty()) {
    // The culprits point into the first audit.
    Audit rest = audit_outcomes(diff, assessment, job.blame.excused);
    job.audit.unaccounted = std::move(rest.unaccounted);
    job.audit.largest = std::move(rest.largest);
  }
  job.totals.count(diff, assessment, job.audit, job.blame, options_.list_calls,
                   job.number == first_step_);
  for (const auto& [target, golden] : names_.declarations()) {
    if (has_module(job.target, target) && has_module(job.golden, golden))
      job.totals.used_mappings[target] = golden;
  }
}

void RankComparer::judge(std::span<const int64_t> steps, const FedErrors& fed,
                         const std::function<void(TotalsByStep&&)>& take) {
  in_batches(steps, fed, [&](Batch& batch) {
    // Each step needs the errors that the one before has left.
    for (size_t first = 0, end = 0; first < batch.size(); first = end) {
      while (end < batch.size() && batch[end]->number == batch[first]->number) ++end;
      in_parallel(*workers_, end - first, [&](size_t i) {
        StepJob& job = *batch[first + i];
        job.carried = carried_errors_.take(job.pair);
        job.diff->propagate_errors();
        if (target_.traces().at(pairs_[job.pair].second).has_step_after(job.number))
          carried_errors_.put(job.pair, {job.diff->golden.carry(), job.diff->target.carry()});
      });
    }
    in_parallel(*workers_, batch.size(), [&](size_t i) { decide(*batch[i]); });
    TotalsByStep by_step;
    for (const std::unique_ptr<StepJob>& job : batch) {
      if (options_.observe) options_.observe(*job->diff, job->assessment, job->blame);
      by_step[{job->number, pairs_[job->pair].second, pairs_[job->pair].first}] =
          std::move(job->totals);
    }
    take(std::move(by_step));
  });
}

std::vector<double> RankComparer::measure_noise(const Graph& golden, Workers& workers) const {
  if (!noise_) return {};
  const auto trace = noise_->traces().find(golden.rank);
  if (trace == noise_->traces().end() || !trace->second.has_step(golden.number)) {
    throw Error(
        fmt::format("The noise run {} lacks step {} of rank {}. Record it like the golden run, "
                    "or compare fewer steps.",
                    noise_->path().string(), golden.number, golden.rank));
  }
  const Graph second = load_graph(trace->second, golden.number, {});
  const StepContext context;
  const StepDiff diff({golden, second}, {}, context, workers);
  std::vector<double> noise(golden.values.size());
  for (ValueId id = 1; id < noise.size(); ++id) {
    if (const Link* link = diff.golden_link(id)) noise[id] = link->measure.error();
  }
  const auto measured =
      std::ranges::count_if(diff.links(), [](const Link& link) { return link.measure.is_known(); });
  if (2 * measured <
      std::ranges::count_if(
          golden.values, [](const Value& value) { return value.summary != nullptr; })) {
    throw Error(fmt::format("The noise run {} is not a second run of the golden model.",
                            noise_->path().string()));
  }
  return noise;
}

void add_fed(const FedErrors& part, FedErrors& all) {
  for (const auto side : {&FedErrors::first, &FedErrors::second}) {
    for (const auto& [key, fed] : (part.*side).fed) {
      CollectiveErrors::Fed& sum = (all.*side).fed[key];
      sum = {std::max(sum.relative, fed.relative), sum.error + fed.error, sum.norm + fed.norm,
             sum.ranks + fed.ranks};
    }
  }
}

}  // namespace numprobe
