#include "analysis/comparison.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <future>
#include <iterator>

#include "analysis/advice.h"
#include "analysis/loss_scale.h"
#include "analysis/mindspore_arguments.h"
#include "analysis/tally.h"
#include "analysis/whole_tensors.h"
#include "import/open_run.h"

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
  RunComparer(const Run& golden, const Run& target, const CompareOptions& options,
              Comparison& result)
      : golden_(golden),
        target_(target),
        options_(options),
        result_(result),
        tally_(result, options.list_calls),
        layouts_differ_(golden.first().process().world_size !=
                        target.first().process().world_size) {
    if (options.mapping) names_ = ModuleNames::read(*options.mapping);
    for (const auto& [golden_entry, target_entry] : options.entry_pairs)
      names_.entries[target_entry] = golden_entry;
    unused_mappings_ = names_.declarations();
    if (options.noise) noise_ = open_run(*options.noise);
    for (const auto& [rank, trace] : target.traces()) {
      const auto same = golden.traces().find(rank);
      if (!options.ranks.contains(rank) || (same == golden.traces().end() && !layouts_differ_))
        continue;
      ranks_.push_back(
          {same != golden.traces().end() ? &same->second : &golden.first(), &trace, {}, {}});
    }
    // A single process is held against each rank of a golden run that was split.
    for (const auto& [rank, trace] : golden.traces()) {
      if (layouts_differ_ && options.ranks.contains(rank) && !target.traces().contains(rank)) {
        ranks_.push_back({&trace, &target.first(), {}, {}});
      }
    }
  }

  void compare() {
    const std::vector<int64_t> target_steps = chosen(target_.steps(), options_.steps);
    const std::vector<int64_t> steps =
        without(target_steps, without(target_steps, golden_.steps()));
    rounds_ = static_cast<double>(steps.size() * ranks_.size() * (has_peers() ? 2 : 1));
    for (const int64_t number : steps) compare_step(number);
    result_.coverage.ranks = steps.empty() ? 0 : std::ssize(ranks_);
    add_notes();
    tally_.finish();
    decide(steps.empty());
    advise(result_, tally_.closest_call());
  }

 private:
  struct RankPair {
    const Trace* golden;
    const Trace* target;
    CarriedErrors golden_carried;
    CarriedErrors target_carried;

    [[nodiscard]] bool has_step(int64_t number) const {
      return golden->has_step(number) && target->has_step(number);
    }
  };

  // What the ranks of one run share in one step.
  struct Shared {
    WholeTensors wholes;
    CollectiveErrors collectives;
  };

  [[nodiscard]] bool has_peers() const {
    return golden_.first().process().world_size > 1 || target_.first().process().world_size > 1;
  }

  // Runs that are split alike are compared shard by shard, which also tells the rank.
  void gather_shards(int64_t number, Shared& golden, Shared& target) const {
    for (const auto& [run, shared] : {std::pair(&golden_, &golden), std::pair(&target_, &target)}) {
      for (const auto& [rank, trace] : run->traces()) {
        if (trace.has_step(number)) shared->wholes.add(trace.load(number));
      }
    }
    if (!layouts_differ_ && golden.wholes.cuts() == target.wholes.cuts())
      golden.wholes = target.wholes = {};
  }

  void compare_step(int64_t number) {
    Shared golden;
    Shared target;
    if (has_peers()) gather_shards(number, golden, target);
    // What comes out of a collective depends on every rank, so those are gone through twice.
    for (RankPair& pair : ranks_) {
      if (!has_peers() || !pair.has_step(number)) continue;
      weigh(pair, number, golden, target, [&](const Evidence& evidence) {
        if (golden_.traces().size() > 1 || &pair == ranks_.data())
          evidence.golden.feed(golden.collectives);
        if (target_.traces().size() > 1 || &pair == ranks_.data())
          evidence.target.feed(target.collectives);
      });
    }
    golden.collectives.is_complete = target.collectives.is_complete = has_peers();
    for (RankPair& pair : ranks_) {
      if (!pair.has_step(number)) continue;
      weigh(pair, number, golden, target, [&](const Evidence& evidence) {
        judge(evidence);
        // Both are taken before either is stored, as the evidence reads the old ones.
        std::tie(pair.golden_carried, pair.target_carried) =
            std::pair(evidence.golden.carry(), evidence.target.carry());
      });
    }
    tally_.end_step();
  }

  template <typename Use>
  void weigh(const RankPair& pair, int64_t number, const Shared& golden_shared,
             const Shared& target_shared, const Use& use) {
    // Another tool's files are slow to read.
    const auto when =
        pair.golden->fact("source").empty() ? std::launch::deferred : std::launch::async;
    std::future<Step> loading = std::async(when, [&] { return pair.golden->load(number); });
    Step target = pair.target->load(number);
    Step golden = loading.get();
    golden_shared.wholes.complete(golden);
    target_shared.wholes.complete(target);
    restate_mindspore_arguments(golden);
    restate_mindspore_arguments(target);
    Circumstances circumstances;
    circumstances.noise = measure_noise(golden);
    if (loss_scale_of(golden) != loss_scale_of(target)) {
      undo_loss_scale(golden);
      undo_loss_scale(target);
    }
    circumstances.golden = {&pair.golden_carried, &golden_shared.collectives};
    circumstances.target = {&pair.target_carried, &target_shared.collectives};
    const KernelPrecision kernels = kernel_precision_of(*pair.golden);
    const KernelPrecision others = kernel_precision_of(*pair.target);
    circumstances.kernels = {std::max(kernels.matmul, others.matmul),
                             std::max(kernels.convolution, others.convolution)};
    circumstances.exact = options_.exact;
    circumstances.layouts_differ = layouts_differ_;
    circumstances.both_whole = golden.finished && target.finished &&
                               pair.golden->fact("selection") == pair.target->fact("selection") &&
                               pair.golden->fact("source") == pair.target->fact("source");
    has_unfinished_step_ = has_unfinished_step_ || !golden.finished || !target.finished;
    circumstances.progress = [&](double share) {
      if (options_.progress) options_.progress((rounds_done_ + share) / rounds_);
    };
    note_mapped(golden, target);
    use(Evidence({golden, target}, names_, circumstances, *workers_));
    circumstances.progress(1);
    ++rounds_done_;
  }

  void note_mapped(const Step& golden, const Step& target) {
    const auto has = [](const Step& step, std::string_view path) {
      return std::ranges::any_of(step.calls, [&](const Call& call) {
        return call.name == path || (call.is_state() && qualified_name(call) == path) ||
               (call.module.starts_with(path) &&
                std::ranges::count(paths_around(call.module), path) > 0);
      });
    };
    std::erase_if(unused_mappings_, [&](const auto& paths) {
      return has(target, paths.first) && has(golden, paths.second);
    });
  }

  void judge(const Evidence& evidence) {
    Charges charges;
    charges.judged.resize(evidence.links().size());
    judge_state(evidence, charges);
    judge_operators(evidence, charges);
    judge_arrivals(evidence, charges);
    judge_updates(evidence, charges);
    const Ruling ruling = rule(evidence, charges);
    tally_.add(evidence, charges, ruling);
    if (options_.observe) options_.observe(evidence, charges, ruling);
  }

  std::vector<double> measure_noise(const Step& golden) {
    if (!noise_) return {};
    const auto trace = noise_->traces().find(golden.rank);
    if (trace == noise_->traces().end() || !trace->second.has_step(golden.number)) {
      throw Error(
          fmt::format("The noise run {} lacks step {} of rank {}. Record it like the golden run, "
                      "or compare fewer steps.",
                      noise_->path().string(), golden.number, golden.rank));
    }
    Step second = trace->second.load(golden.number);
    restate_mindspore_arguments(second);
    const CollectiveErrors none;
    Circumstances circumstances;
    circumstances.golden = circumstances.target = {nullptr, &none};
    const Evidence evidence({golden, second}, {}, circumstances, *workers_);
    std::vector<double> noise(golden.values.size());
    for (ValueId id = 1; id < noise.size(); ++id) {
      if (const Link* link = evidence.golden_link(id)) noise[id] = link->measure.error();
    }
    const auto measured = std::ranges::count_if(
        evidence.links(), [](const Link& link) { return link.measure.is_known(); });
    if (2 * measured <
        std::ranges::count_if(
            golden.values, [](const Value& value) { return value.summary != nullptr; })) {
      throw Error(fmt::format("The noise run {} is not a second run of the golden model.",
                              noise_->path().string()));
    }
    return noise;
  }

  void add_notes() {
    for (const auto& [target, golden] : unused_mappings_) {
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
      note_own("step", chosen(without(run->steps(), other.steps()), options_.steps));
      if (!layouts_differ_)
        note_own("rank", chosen(without(run->ranks(), other.ranks()), options_.ranks));
      if (const std::string_view selection = run->first().fact("selection"); !selection.empty()) {
        result_.notes.push_back(
            fmt::format("{} holds only a selection ({}).", run->path().string(), selection));
      }
    }
  }

  // Why no verdict can be given if no culprit was found; empty if one can.
  [[nodiscard]] std::string doubt(bool has_no_common_step) const {
    if (has_no_common_step) {
      return fmt::format("The runs have no step in common{}: the golden run has {}, the target {}.",
                         options_.steps.text().empty() ? "" : " among " + options_.steps.text(),
                         format_ranges(golden_.steps()), format_ranges(target_.steps()));
    }
    if (ranks_.empty()) return "The runs have no chosen rank in common.";
    if (golden_.first().fact("level") == "structure" ||
        target_.first().fact("level") == "structure") {
      return "A run at level 'structure' holds no values to compare.";
    }
    if (tally_.are_other_models())
      return "The runs have no parameter of the same shape in common. Are they of the same model?";
    if (!tally_.has_common_work())
      return "The runs have no computed value in common. Are they of the same model and batch "
             "size?";
    for (const Run* run : {&golden_, &target_}) {
      if (!chosen(run->missing_ranks(), options_.ranks).empty())
        return "What was compared agrees, but a rank is missing.";
    }
    const bool lost_steps = std::ranges::any_of(ranks_, [&](const RankPair& pair) {
      const auto lost = [&](const Trace& own, const Trace& other) {
        return !own.interruption().empty() &&
               !chosen(without(other.steps(), own.steps()), options_.steps).empty();
      };
      return lost(*pair.golden, *pair.target) || lost(*pair.target, *pair.golden);
    });
    if (has_unfinished_step_ || lost_steps)
      return "What was compared agrees, but a recording ends early. Use --steps to judge the whole "
             "steps alone.";
    return tally_.doubt();
  }

  void decide(bool has_no_common_step) {
    const Coverage& coverage = result_.coverage;
    if (tally_.are_other_models() &&
        4 * coverage.compared < coverage.at_boundary + coverage.not_compared) {
      result_.culprits.clear();
      result_.more_culprits = 0;
    }
    if (!result_.culprits.empty()) {
      result_.verdict = Verdict::kDiverged;
      result_.summary = options_.exact ? "The runs differ in their bits."
                                       : "The runs differ by more than rounding.";
    } else if (std::string reason = doubt(has_no_common_step); !reason.empty()) {
      result_.summary = std::move(reason);
    } else if (coverage.identical == coverage.values) {
      result_.verdict = Verdict::kIdentical;
      result_.summary = "Every value that was compared has the same bits in both runs.";
    } else if (options_.exact) {
      result_.summary = "Some values differ in their bits, but where that starts was not recorded.";
    } else {
      result_.verdict = Verdict::kEquivalent;
      result_.summary = "The runs differ by rounding only.";
    }
  }

  const Run& golden_;
  const Run& target_;
  const CompareOptions& options_;
  Comparison& result_;
  Tally tally_;
  bool layouts_differ_;
  bool has_unfinished_step_ = false;
  double rounds_ = 0;  // How often weigh() will be called.
  double rounds_done_ = 0;
  ModuleNames names_;
  ModuleNames::Paths unused_mappings_;
  std::optional<Run> noise_;
  std::vector<RankPair> ranks_;
  std::unique_ptr<Workers> workers_ = make_thread_pool();
};

}  // namespace

std::string_view to_string(Verdict verdict) {
  constexpr std::array kNames{"identical", "equivalent", "diverged", "incomparable"};
  return kNames[static_cast<size_t>(verdict)];
}

Comparison compare_runs(const std::filesystem::path& golden, const std::filesystem::path& target,
                        const CompareOptions& options) {
  Run golden_run = open_run(golden, options.shelf);
  Run target_run = open_run(target, options.shelf);
  prefer_like_with_like(golden_run, target_run);
  return compare_runs(golden_run, target_run, options);
}

Comparison compare_runs(const Run& golden_run, const Run& target_run,
                        const CompareOptions& options) {
  if ((golden_run.first().fact("level") == "kernel") !=
      (target_run.first().fact("level") == "kernel")) {
    throw Error(
        "A kernel dump can only be compared with another. Record both runs at the same level.");
  }
  Comparison result;
  result.golden = golden_run.path().string();
  result.target = target_run.path().string();
  RunComparer(golden_run, target_run, options, result).compare();
  return result;
}

}  // namespace numprobe
