#include "judge/run_comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <iterator>

#include "judge/advice.h"
#include "judge/followed_report.h"
#include "judge/rank_comparer.h"
#include "judge/token_blame.h"
#include "judge/verdict.h"
#include "trace/following.h"

namespace numprobe {
namespace {

std::vector<int64_t> without(const std::vector<int64_t>& all, const std::vector<int64_t>& some) {
  std::vector<int64_t> rest;
  std::ranges::set_difference(all, some, std::back_inserter(rest));
  return rest;
}

std::vector<int64_t> chosen(std::vector<int64_t> numbers, const NumberSet& choice) {
  std::erase_if(numbers, [&](int64_t number) { return !choice.contains(number); });
  return numbers;
}

// Goes through two runs step by step, and through each step rank by rank.
class RunComparer {
 public:
  RunComparer(const Run& golden, const Run& target, const RunCompareOptions& options)
      : golden_(golden),
        target_(target),
        options_(options),
        result_(totals_.result),
        layouts_differ_(golden.first().process().world_size !=
                        target.first().process().world_size) {
    const int first_golden = golden.traces().begin()->first;
    for (const auto& [rank, trace] : target.traces()) {
      const bool has_same = golden.traces().contains(rank);
      if (options.ranks.contains(rank) && (has_same || layouts_differ_))
        ranks_.emplace_back(has_same ? rank : first_golden, rank);
    }
    // A single process is held against each rank of a golden run that was split.
    for (const auto& [rank, trace] : golden.traces()) {
      if (layouts_differ_ && options.ranks.contains(rank) && !target.traces().contains(rank))
        ranks_.emplace_back(rank, target.traces().begin()->first);
    }
  }

  RunComparison compare() && {
    const std::vector<int64_t> steps = common_steps(golden_, target_, options_.steps);
    // Rows cannot show that bits are equal, nor which tensors a followed run has replaced.
    if (!options_.exact && target_.first().fact(kFollowFact).empty())
      tokens_ = compare_tokens(golden_, target_, options_, options_.reader);
    judge_steps(steps);
    result_.golden = golden_.path().string();
    result_.target = target_.path().string();
    result_.coverage.steps = std::ssize(steps);
    result_.coverage.ranks = steps.empty() ? 0 : std::ssize(ranks_);
    add_notes();
    totals_.finish();
    if (tokens_) add_tokens(*tokens_, totals_);
    decide_verdict(golden_, target_, ranks_, options_, tokens_ ? &*tokens_ : nullptr, totals_);
    report_following(target_, totals_);
    report_tolerated(options_, totals_);
    advise(result_, totals_.nearest_to_limit(), options_.reader);
    advise_on_compiled(result_, golden_, target_);
    advise_following(result_, golden_, target_);
    const bool lacks_rows =
        golden_.first().fact("tokens").empty() || target_.first().fact("tokens").empty();
    if (lacks_rows && totals_.has_other_shapes() && !golden_.first().is_imported() &&
        !target_.first().is_imported())
      result_.advice.emplace_back(
          "If the runs have the same tokens in other batches or layouts, record both with --tokens "
          "(tokens=True).");
    return std::move(result_);
  }

 private:
  void judge_steps(const std::vector<int64_t>& steps) {
    const bool has_peers =
        golden_.first().process().world_size > 1 || target_.first().process().world_size > 1;
    const int64_t first = steps.empty() ? 0 : steps[0];
    const bool needs_wholes = RankComparer::needs_wholes(golden_, target_, first);
    std::vector<RankPair> own = ranks_;
    RankDelegates* delegates =
        has_peers && !needs_wholes && !options_.noise && !options_.observe && !tokens_
            ? options_.delegates
            : nullptr;
    if (delegates != nullptr) delegates->take_on(own, first);
    const auto rounds = static_cast<double>(steps.size() * own.size() * (has_peers ? 2 : 1));
    double done = 0;
    RankComparer comparer(
        golden_, target_, options_, std::move(own), first,
        [&](double share, bool is_done) {
          if (options_.progress) options_.progress((done + share) / rounds);
          done += is_done ? share : 0;
        },
        tokens_ ? &*tokens_ : nullptr);
    mappings_ = comparer.names().declarations();
    const auto take = [&](TotalsByStep&& by_step) {
      for (auto& [key, totals] : by_step) totals_.merge(std::get<0>(key), std::move(totals));
    };
    if (!has_peers) comparer.judge(steps, {}, take);
    // What comes out of a collective depends on every rank, so those are gone through twice.
    for (const int64_t number : has_peers ? steps : std::vector<int64_t>{}) {
      if (needs_wholes) comparer.gather_wholes(number);
      FedErrors fed;
      const auto feed = [&] { comparer.feed(number, fed); };
      delegates != nullptr ? delegates->feed(number, fed, feed) : feed();
      fed.first.is_complete = fed.second.is_complete = true;
      if (delegates == nullptr) {
        comparer.judge({&number, 1}, fed, take);
        continue;
      }
      TotalsByStep all;
      delegates->judge(number, fed, all, [&] {
        comparer.judge({&number, 1}, fed, [&](TotalsByStep&& some) { all.merge(some); });
      });
      take(std::move(all));
    }
  }

  void add_notes() {
    for (const auto& [target, golden] : mappings_) {
      if (totals_.used_mappings.contains(target)) continue;
      result_.notes.push_back(fmt::format(
          "The mapping '{}: {}' was not used: the target needs a module, class, weight or "
          "operator of the first name, and the golden run one of the second.",
          target, golden));
    }
    for (const Run* run : {&golden_, &target_}) {
      if (run == &target_ && target_.path() == golden_.path()) break;
      const Run& other = run == &golden_ ? target_ : golden_;
      for (std::string& caveat : run->caveats()) result_.notes.push_back(std::move(caveat));
      const auto note_own = [&](std::string_view what, const std::vector<int64_t>& own) {
        if (own.empty()) return;
        result_.notes.push_back(fmt::format("Only {} has {} {}: not compared.",
                                            run->path().string(), what, format_ranges(own)));
      };
      if (!tokens_ || !tokens_->covers_all_steps)
        note_own("step", chosen(without(run->steps(), other.steps()), options_.steps));
      if (!layouts_differ_)
        note_own("rank", chosen(without(run->ranks(), other.ranks()), options_.ranks));
      if (const std::string_view selection = run->first().fact("selection"); !selection.empty()) {
        result_.notes.push_back(
            fmt::format("{} holds only a selection ({}).", run->path().string(), selection));
      }
    }
  }

  const Run& golden_;
  const Run& target_;
  const RunCompareOptions& options_;
  Totals totals_;
  RunComparison& result_;
  bool layouts_differ_;
  std::optional<TokenComparison> tokens_;
  ModuleNames::Paths mappings_;
  std::vector<RankPair> ranks_;
};

}  // namespace

RunComparison compare_runs(const std::filesystem::path& golden, const std::filesystem::path& target,
                           const RunCompareOptions& options) {
  Run golden_run = options.reader.open(golden, {});
  Run target_run = options.reader.open(target, {});
  options.reader.prefer_same_format(golden_run, target_run);
  return compare_runs(golden_run, target_run, options);
}

RunComparison compare_runs(const Run& golden_run, const Run& target_run,
                           const RunCompareOptions& options) {
  if ((golden_run.first().fact("level") == "kernel") !=
      (target_run.first().fact("level") == "kernel")) {
    throw Error(
        "A kernel dump can only be compared with another. Record both runs at the same level.");
  }
  return RunComparer(golden_run, target_run, options).compare();
}

}  // namespace numprobe
