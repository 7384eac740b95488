// Rounding grows from step to step, so a limit follows the distances of the last steps, and what
// is found is a jump. One ReLU that flips moves the gradients of the layers before it by a percent
// or so. A fault in the forward pass or the data moves those of all layers, and so can be told from
// noise at a far smaller size.
#include "monitor/training_comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <deque>

#include "match/module_names.h"
#include "match/parameter_names.h"
#include "monitor/monitor_options.h"

namespace numprobe {
namespace {

constexpr double kGrowth = 10;  // From the largest recent distance to the limit.
constexpr double kNoiseMargin = 4;
constexpr double kUnrelated = 0.5;

// What a run holds in one step: one rank's tensors, or those that its ranks' shards add up to.
Observations view_of(const Run& run, std::optional<int> rank, int64_t number) {
  Observations whole{number, rank.value_or(0), false, true, {}};
  std::map<std::pair<Quantity, std::string>, std::pair<size_t, std::set<Dims>>> known;
  for (const auto& [own, trace] : run.traces()) {
    if (rank.value_or(own) != own || !trace.has_step(number)) continue;
    Observations step = observations_in(trace.load(number));
    if (rank) return step;
    for (Observation& one : step.all) {
      const Dims offset = one.shard ? one.shard->offset : Dims{};
      auto& [index, offsets] =
          known.try_emplace({one.quantity, one.name}, whole.all.size(), std::set<Dims>{})
              .first->second;
      if (one.summary.count == 0 || !offsets.insert(offset).second) continue;
      if (offsets.size() > 1) {
        whole.all[index].summary = merge(whole.all[index].summary, one.summary);
        continue;
      }
      if (one.shard) {
        one.shape = one.shard->whole_shape;
        one.distribution = {};
      }
      index = whole.all.size();
      whole.all.push_back(std::move(one));
    }
  }
  return whole;
}

struct Distance {
  double distance = 0;
  double scale = 0;

  [[nodiscard]] double relative() const { return distance > 0 ? distance / scale : 0; }
};

class Recent {
 public:
  [[nodiscard]] double most() const { return errors_.empty() ? 0 : std::ranges::max(errors_); }
  void add(double error) {
    constexpr size_t kSteps = 10;
    errors_.push_back(error);
    if (errors_.size() > kSteps) errors_.pop_front();
  }

 private:
  std::deque<double> errors_;
};

// Follows one pair of ranks.
class DivergenceFinder {
 public:
  DivergenceFinder(const ModuleNames& names, double roundoff, bool is_exact,
                   TrainingComparison& result)
      : names_(names), roundoff_(roundoff), is_exact_(is_exact), result_(result) {}

  // `noise` has followed the golden run and a second one through this step already.
  std::vector<Finding> add(const Observations& golden, const Observations& target,
                           const DivergenceFinder* noise, std::vector<GradientRow>& rows) {
    noise_ = noise;
    step_ = &target;
    compare_initial(pairs_of(golden, target, Quantity::kInitialWeight));
    if (!golden.is_skipped && !target.is_skipped) {
      find_one_sided_gradients(golden, target);
      compare_gradients(pairs_of(golden, target, Quantity::kGradient), rows);
    }
    compare_updates(pairs_of(golden, target, Quantity::kWeight));
    return std::exchange(findings_, {});
  }

  // What the last step showed, and no further one could confirm.
  [[nodiscard]] std::vector<Finding> unconfirmed() const { return unconfirmed_; }
  [[nodiscard]] double gradient_error() const { return gradient_error_; }

 private:
  using Pairs = std::vector<std::pair<const Observation*, const Observation*>>;

  Pairs pairs_of(const Observations& golden, const Observations& target, Quantity quantity) {
    std::map<std::string, const Observation*> by_name;
    for (const auto& [name, one] : golden.of(quantity)) by_name[common_name(name)] = one;
    Pairs pairs;
    for (const Observation& one : target.all) {
      if (one.quantity != quantity) continue;
      const auto found = by_name.find(common_name(names_.declared(one.name).value_or(one.name)));
      if (found == by_name.end() || found->second->shape != one.shape) {
        ++result_.coverage.not_compared;
        continue;
      }
      pairs.emplace_back(found->second, &one);
      roundoff_ =
          std::max({roundoff_, info(one.dtype).roundoff, info(found->second->dtype).roundoff});
      result_.coverage.values = ++result_.coverage.compared;
      result_.coverage.identical += one.summary.digest == found->second->summary.digest ? 1 : 0;
    }
    result_.coverage.golden_not_compared += std::ssize(by_name) - std::ssize(pairs);
    return pairs;
  }

  void find_one_sided_gradients(const Observations& golden, const Observations& target) {
    constexpr double kRerouted = 0.01;  // From here on an expert may get tokens in one run only.
    const std::array gradients{golden.of(Quantity::kGradient), target.of(Quantity::kGradient)};
    const auto weights = golden.of(Quantity::kWeight);
    for (const Observation& one : target.all) {
      if (one.quantity != Quantity::kWeight || !weights.contains(one.name) ||
          gradient_error_ > kRerouted || gradients[0].empty() || gradients[1].empty() ||
          gradients[0].contains(one.name) == gradients[1].contains(one.name))
        continue;
      Finding& finding = findings_.emplace_back();
      finding.place =
          Alert{{}, target.step, target.rank, 0, Quantity::kGradient, one.name, {}}.place();
      finding.cause = Cause::kOneSided;
      finding.reason = fmt::format("{} has a gradient only in the {}.", one.name,
                                   gradients[0].contains(one.name) ? "golden run" : "target");
    }
  }

  // The relative error that flipped ReLUs can cause in one parameter's gradient.
  [[nodiscard]] double flip_floor() const { return std::max(0.02, 6 * std::sqrt(roundoff_)); }

  double limit_of(const std::string& key, double floor) {
    const double own = std::max(floor, kGrowth * recent_[key].most());
    if (noise_ == nullptr) return own;
    const auto known = noise_->recent_.find(key);
    return std::max(own, known == noise_->recent_.end() ? 0 : kNoiseMargin * known->second.most());
  }

  void judge(const Observation& golden, const Observation& target, Quantity quantity, Cause cause,
             double error, double limit, const std::string& remark = {}) {
    const bool specials_differ = golden.summary.pattern != target.summary.pattern;
    const bool differs = golden.summary.digest != target.summary.digest;
    if (is_exact_ ? !differs : error <= limit && !specials_differ) return;
    Finding& finding = findings_.emplace_back();
    finding.place = Alert{{}, step_->step, step_->rank, 0, quantity, target.name, {}}.place();
    finding.cause = specials_differ ? Cause::kNonFinite : cause;
    finding.error_out = error;
    finding.error_limit = is_exact_ ? 0 : limit;
    finding.reason = fmt::format(
        "The {} of {} {}.{}",
        quantity == Quantity::kInitialWeight ? "first value" : to_string(quantity), target.name,
        specials_differ ? "has NaN or Inf in other places"
                        : fmt::format("is {:.2g} (relative) from the golden run's", error),
        remark);
  }

  void compare_initial(const Pairs& pairs) {
    for (const auto& [golden, target] : pairs) {
      const Distance apart{length(golden->summary.sketch - target->summary.sketch),
                           std::max(golden->summary.norm, target->summary.norm)};
      const double roundoff = std::max(info(golden->dtype).roundoff, info(target->dtype).roundoff);
      if (step_->step == 0)
        judge(*golden, *target, target->quantity, Cause::kWeight, apart.relative(), 16 * roundoff);
      before_[target->name] = {golden->summary.sketch, target->summary.sketch};
    }
    if (!pairs.empty()) weight_error_ = overall(pairs).relative();
  }

  static Distance overall(const Pairs& pairs) {
    Distance all;
    for (const auto& [golden, target] : pairs) {
      all.distance =
          std::hypot(all.distance, length(golden->summary.sketch - target->summary.sketch));
      all.scale = std::hypot(all.scale, std::max(golden->summary.norm, target->summary.norm));
    }
    return all;
  }

  void compare_gradients(const Pairs& pairs, std::vector<GradientRow>& rows) {
    constexpr double kAmplification = 300;  // Of a difference in the weights.
    const Distance all = overall(pairs);
    gradient_error_ = all.relative();
    double count = 0;
    for (const auto& [golden, target] : pairs) count += static_cast<double>(golden->summary.count);
    // A gradient that should be zero is held against the others.
    const double least_rms = std::max(1e-3, 8 * roundoff_) * all.scale / std::sqrt(count + 1);
    const double inherited = kAmplification * weight_error_;
    std::vector<double> errors;
    std::vector<double> significant;
    for (const auto& [golden, target] : pairs) {
      const Summary& ours = golden->summary;
      const double least = least_rms * std::sqrt(static_cast<double>(ours.count));
      errors.push_back(
          Distance{length(ours.sketch - target->summary.sketch), ours.norm + least}.relative());
      if (ours.norm > least) significant.push_back(errors.back());
      rows.push_back(row_of(*golden, *target));
      recent_["raw " + target->name].add(*rows.back().relative);
    }
    const double everywhere = significant.size() > 1 ? std::ranges::min(significant) : 0;
    const double shared_limit =
        limit_of("", std::max(std::min(2000 * roundoff_, flip_floor()), inherited));
    recent_[""].add(everywhere);
    for (Finding& finding : std::exchange(unconfirmed_, {})) {
      const auto pair = std::ranges::find(pairs, finding.place.parameter,
                                          [](const auto& both) { return both.second->name; });
      if (pair != pairs.end() &&
          errors[static_cast<size_t>(pair - pairs.begin())] > finding.error_limit.value_or(0) / 2)
        findings_.push_back(std::move(finding));
    }
    std::vector<double> sorted = errors;
    std::ranges::sort(sorted);
    // Clipping spreads one gradient's fault over all the others, which then are far less wrong.
    const bool is_shared =
        everywhere > shared_limit && sorted.back() < kGrowth * sorted[sorted.size() / 2];
    // An error travels from the last layer to the first.
    for (size_t i = pairs.size(); i-- > 0;) {
      const auto& [golden, target] = pairs[i];
      if (is_shared) {
        judge(*golden, *target, Quantity::kGradient, Cause::kNumerics, errors[i], shared_limit,
              " All gradients differ, so the data, the forward pass or the loss may.");
      } else {
        judge_gradient(*golden, *target, errors[i], std::max(inherited, 3 * everywhere));
      }
      recent_["gradient " + target->name].add(errors[i]);
    }
  }

  void judge_gradient(const Observation& golden, const Observation& target, double error,
                      double least_limit) {
    const std::string key = "gradient " + target.name;
    const bool is_scaled = std::abs(target.summary.norm / golden.summary.norm - 1) > 0.7 * error &&
                           target.summary.count >= 256;
    const double floor = std::max(flip_floor() / (is_scaled ? 4 : 1), least_limit);
    // Two gradients of one size are never further apart than twice that.
    const double limit = std::min(limit_of(key, floor), std::max(4.0, 2 * recent_[key].most()));
    const size_t earlier = findings_.size();
    judge(golden, target, Quantity::kGradient, Cause::kNumerics, error, limit);
    // The error from a flipped ReLU is gone in the next step, so wait for that to confirm it.
    if (findings_.size() > earlier && !is_exact_ && !is_scaled &&
        error < std::min(kUnrelated, kGrowth * flip_floor()) &&
        findings_.back().cause == Cause::kNumerics) {
      unconfirmed_.push_back(std::move(findings_.back()));
      findings_.pop_back();
    }
  }

  [[nodiscard]] GradientRow row_of(const Observation& golden, const Observation& target) const {
    GradientRow row;
    row.golden = golden.name;
    row.target = target.name;
    row.shape = row.golden_shape = target.shape;
    row.step = step_->step;
    row.rank = step_->rank;
    row.distance = length(golden.summary.sketch - target.summary.sketch);
    row.relative =
        *row.distance / std::max({golden.summary.norm, target.summary.norm * 1e-30, 1e-300});
    row.cosine =
        cosine_from(length(golden.summary.sketch), length(target.summary.sketch), *row.distance);
    if (!golden.distribution.directions.empty() && !target.distribution.directions.empty())
      row.sign_agreement =
          sign_agreement(golden.distribution, target.distribution, golden.summary.count);
    return row;
  }

  void compare_updates(const Pairs& pairs) {
    for (const auto& [golden, target] : pairs) {
      const auto before = before_.find(target->name);
      if (before != before_.end()) {
        const Sketch ours = golden->summary.sketch - before->second.first;
        const Sketch theirs = target->summary.sketch - before->second.second;
        const double size = std::max(length(ours), length(theirs));
        // Where a gradient is all rounding, as in the keys' third of a bias, Adam steps at random.
        const bool goes_by_size =
            target->shape.size() < 2 || roundoff_ > info(DType::kFloat32).roundoff;
        const double error =
            Distance{goes_by_size ? std::abs(length(ours) - length(theirs)) : length(ours - theirs),
                     size}
                .relative();
        // Each weight is rounded; and Adam blows a small gradient's error up to a whole step.
        const double rounding =
            std::max({info(golden->dtype).roundoff, info(target->dtype).roundoff, 2e-7});
        const double floor = std::max({goes_by_size ? kUnrelated : flip_floor(),
                                       4 * rounding * golden->summary.norm / std::max(size, 1e-300),
                                       4 * std::sqrt(recent_["raw " + target->name].most())});
        const bool rates_differ = golden->rate && target->rate &&
                                  std::abs(*golden->rate - *target->rate) > 1e-4 * *golden->rate;
        const double limit = limit_of("update " + target->name, floor);
        recent_["update " + target->name].add(error);
        judge(*golden, *target, Quantity::kUpdate, Cause::kUpdate, error, rates_differ ? 0 : limit,
              rates_differ ? fmt::format(" Its learning rate is {:.4g} in the target and {:.4g} in "
                                         "the golden run.",
                                         *target->rate, *golden->rate)
                           : " Its gradient does not explain that.");
      }
      before_[target->name] = {golden->summary.sketch, target->summary.sketch};
    }
    if (!pairs.empty()) weight_error_ = overall(pairs).relative();
  }

  const ModuleNames& names_;
  double roundoff_;
  bool is_exact_;
  TrainingComparison& result_;
  const DivergenceFinder* noise_ = nullptr;
  const Observations* step_ = nullptr;
  std::vector<Finding> findings_;
  std::vector<Finding> unconfirmed_;
  std::map<std::string, Recent> recent_;
  std::map<std::string, std::pair<Sketch, Sketch>> before_;
  double weight_error_ = 0;
  double gradient_error_ = 0;
};

std::set<Dims> shard_shapes_of(const Run& run) {
  std::set<Dims> shapes;
  if (!run.first().has_steps()) return shapes;
  const Step first = run.load(std::nullopt, std::nullopt);
  for (const Value& value : first.values) {
    if (value.shard) shapes.insert(value.shape());
  }
  return shapes;
}

double roundoff_of(const Run& run) {
  double roundoff = 0;
  for (const auto& [key, value] : run.first().facts()) {
    const bool narrows = key == "setting flag autocast" || key.ends_with(" precision");
    if (narrows && (value == "tf32" || value == "float16")) roundoff = std::max(roundoff, 0x1p-11);
    if (narrows && (value == "bf16" || value == "bfloat16")) roundoff = 0x1p-8;
  }
  return roundoff;
}

// All that comes later follows from the first step and phase.
void keep_first(std::vector<Finding> findings, TrainingComparison& result) {
  if (findings.empty() || !result.culprits.empty()) return;
  const auto when = [](const Finding& one) { return std::pair(one.place.step, one.place.phase); };
  std::erase_if(findings, [&, first = when(std::ranges::min(findings, {}, when))](
                              const Finding& one) { return when(one) != first; });
  result.more_culprits = std::max<int64_t>(std::ssize(findings) - int64_t{kMostCulprits}, 0);
  findings.resize(std::min(findings.size(), kMostCulprits));
  result.culprits = std::move(findings);
}

void conclude(TrainingComparison& result, const Run& golden, const Run& target, double last_error) {
  const Coverage& coverage = result.coverage;
  if (!result.culprits.empty()) {
    const int64_t step = result.culprits[0].place.step;
    result.verdict = Verdict::kDiverged;
    result.summary = fmt::format("The runs first differ by more than rounding in step {}.", step);
    result.advice.push_back(fmt::format(
        "To find the operator, record both with `numprobe run --steps {}` and compare those.",
        step == 0 ? "0" : fmt::format("0-{}", step)));
  } else if (coverage.compared == 0) {
    result.summary = fmt::format(
        "The runs have no gradient or weight in common: the golden run has steps {}, the target "
        "{}.",
        format_ranges(golden.steps()), format_ranges(target.steps()));
  } else if (!golden.missing_ranks().empty() || !target.missing_ranks().empty()) {
    result.summary = "What was compared agrees, but a rank is missing.";
  } else if (coverage.identical == coverage.values) {
    result.verdict = Verdict::kIdentical;
    result.summary = "Every gradient and weight that was compared has the same bits in both runs.";
  } else if (last_error > kUnrelated) {
    result.summary =
        "The runs drift far apart, with no jump. A second golden run (--noise) shows "
        "whether they do so by themselves.";
  } else {
    result.verdict = Verdict::kEquivalent;
    result.summary = "The runs differ by noise only.";
  }
}

}  // namespace

TrainingComparison compare_trainings(const Run& golden, const Run& target,
                                     const CompareOptions& options) {
  TrainingComparison result;
  TrainingComparison unused;

  for (const Run* run : {&golden, &target}) {
    MonitorOptions::of(*run);
    for (std::string& caveat : run->caveats()) result.notes.push_back(std::move(caveat));
  }
  const ModuleNames names = options.mapping ? ModuleNames::read(*options.mapping) : ModuleNames();
  const ModuleNames same_names;
  const std::optional<Run> second =
      options.noise ? std::optional<Run>(*options.noise) : std::nullopt;
  const double roundoff = std::max(roundoff_of(golden), roundoff_of(target));
  const bool is_by_rank =
      golden.ranks() == target.ranks() && shard_shapes_of(golden) == shard_shapes_of(target);
  std::map<std::optional<int>, std::pair<DivergenceFinder, DivergenceFinder>> ranks;
  for (const auto& [rank, trace] : target.traces()) {
    if (!options.ranks.contains(rank)) continue;
    ranks.try_emplace(is_by_rank ? std::optional(rank) : std::nullopt,
                      DivergenceFinder(names, roundoff, options.exact, result),
                      DivergenceFinder(same_names, roundoff, false, unused));
  }
  const std::vector<int64_t> steps = common_steps(golden, target, options.steps);
  double unexplained = 0;
  for (const int64_t number : steps) {
    std::vector<Finding> findings;
    for (auto& [rank, pair] : ranks) {
      auto& [finder, noise] = pair;
      const Observations ours = view_of(golden, rank, number);
      std::vector<GradientRow> rows;
      if (second) noise.add(ours, view_of(*second, rank, number), nullptr, rows);
      rows.clear();
      const std::vector<Finding> own =
          finder.add(ours, view_of(target, rank, number), second ? &noise : nullptr, rows);
      findings.insert(findings.end(), own.begin(), own.end());
      if (finder.gradient_error() > kNoiseMargin * noise.gradient_error())
        unexplained = std::max(unexplained, finder.gradient_error());
      if (result.course.empty() || result.course.back().first != number)
        result.course.emplace_back(number, 0);
      result.course.back().second = std::max(result.course.back().second, finder.gradient_error());
      if (options.list_calls)
        result.parameters.insert(result.parameters.end(), rows.begin(), rows.end());
    }
    keep_first(std::move(findings), result);
    if (options.progress)
      options.progress(static_cast<double>(++unused.coverage.steps) /
                       static_cast<double>(steps.size()));
  }
  for (const auto& [rank, pair] : ranks) keep_first(pair.first.unconfirmed(), result);
  result.coverage.steps = std::ssize(steps);
  result.coverage.ranks = std::ssize(ranks);
  if (golden.steps() != target.steps() && options.steps.text().empty())
    result.notes.push_back(
        fmt::format("Only the steps that both have were compared: {}.", format_ranges(steps)));
  conclude(result, golden, target, unexplained);
  return result;
}

}  // namespace numprobe
