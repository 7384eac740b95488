#include "checkpoint/checkpoint_comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>
#include <set>

#include "base/text.h"
#include "checkpoint/tensor_pair.h"
#include "match/measure.h"
#include "match/module_names.h"
#include "match/parameter_names.h"

namespace numprobe {
namespace {

// Unrelated weights are about 1.4 apart.
constexpr double kRelated = 0.5;
// Norm weights and the like are near each other anyway, so only so little is a match for them.
constexpr double kSameButRounding = 0.01;

struct Weight {
  const NamedTensor* tensor;
  Summary summary;
  std::optional<Summary> transposed_summary;  // That of its transpose, once it was needed.
  Weight* partner = nullptr;
  bool is_renamed = false;

  [[nodiscard]] const std::string& name() const { return tensor->name; }
  [[nodiscard]] std::string module() const { return name().substr(0, name().rfind('.') + 1); }
  [[nodiscard]] bool is_near_constant() const {
    return summary.norm == 0 || std::abs(summary.mean) > kRelated * summary.rms();
  }
};

double relative_distance(const Summary& a, const Summary& b) {
  const double distance = length(a.sketch - b.sketch);
  return distance > 0 ? distance / std::max(a.norm, b.norm) : 0;
}

// A counter, a mask or a table that one side does not save, or an optimizer's state.
bool is_bookkeeping(const NamedTensor& tensor) {
  constexpr std::array kParts{"moment1.", "moment2.",    "moments.",   "adam_m.",
                              "adam_v.",  "accum.",      "exp_avg",    "learning_rate",
                              "inv_freq", "masked_bias", "loss_scale", "scale_sense"};
  return !is_inexact(tensor.dtype()) ||
         (element_count(tensor.shape) == 1 && tensor.name.find('.') == std::string::npos) ||
         contains_any(tensor.name, kParts);
}

// Such as "layers.#.fc.weight".
std::string kind_of_layer(const std::string& name) {
  for (size_t start = 0, end = 0; (end = name.find('.', start)) != std::string::npos;
       start = end + 1) {
    if (number_after("", std::string_view(name).substr(start, end - start)))
      return name.substr(0, start) + '#' + name.substr(end);
  }
  return name;
}

class CheckpointComparer {
 public:
  CheckpointComparer(const Checkpoint& golden, const Checkpoint& target,
                     const CompareOptions& options, CheckpointComparison& result)
      : options_(options),
        result_(result),
        total_(2 * target.tensors.size() + golden.tensors.size()) {
    for (const auto& [checkpoint, weights] :
         {std::pair(&golden, &golden_), std::pair(&target, &target_)}) {
      for (const NamedTensor& tensor : checkpoint->tensors) {
        weights->push_back({&tensor, summary_of(tensor, *workers_), std::nullopt});
        advance();
      }
      std::ranges::stable_sort(*weights, [](const Weight& a, const Weight& b) {
        return strverscmp(a.name().c_str(), b.name().c_str()) < 0;
      });
    }
  }

  void compare() {
    const ModuleNames names =
        options_.mapping ? ModuleNames::read(*options_.mapping) : ModuleNames();
    pair_by([&](const Weight& weight) {
      return names.declared(weight.name()).value_or(weight.name());
    });
    pair_by_content(false);
    pair_by_module();
    pair_by_content(true);
    pair_last_of_shape();
    for (Weight& weight : target_) {
      if (weight.partner != nullptr) measure(*weight.partner, weight);
      advance();
    }
    judge_transposes();
    judge_renaming();
    for (const std::vector<Weight>* side : {&target_, &golden_}) {
      for (const Weight& weight : *side) {
        if (weight.partner == nullptr) add_unpaired(weight, *side);
      }
    }
  }

 private:
  void advance() {
    if (options_.progress)
      options_.progress(static_cast<double>(++done_) / static_cast<double>(total_));
  }

  static void join(Weight& golden, Weight& target) {
    golden.partner = &target;
    target.partner = &golden;
    target.is_renamed = golden.name() != target.name();
  }

  template <typename GoldenName>
  void pair_by(const GoldenName& golden_name) {
    std::map<std::string, Weight*> by_name;
    for (Weight& weight : golden_) by_name.emplace(common_name(weight.name()), &weight);
    for (Weight& weight : target_) {
      const auto found = by_name.find(common_name(golden_name(weight)));
      if (weight.partner == nullptr && found != by_name.end() && found->second->partner == nullptr)
        join(*found->second, weight);
    }
  }

  // A weight that was found under another name tells where its siblings are, and often the prefix
  // of all others.
  void pair_by_module() {
    ModuleNames learnt;
    for (const Weight& weight : target_) {
      if (!weight.is_renamed) continue;
      std::vector<std::string_view> ours = paths_around(weight.partner->name());
      std::vector<std::string_view> theirs = paths_around(weight.name());
      const auto last = [](std::string_view path) { return path.substr(path.rfind('.') + 1); };
      for (size_t up = 1; up < std::min(ours.size(), theirs.size()); ++up) {
        learnt.learn(ours[up], theirs[up]);
        if (last(ours[up]) != last(theirs[up])) break;
      }
    }
    pair_by([&](const Weight& weight) { return learnt.to_golden(weight.name()); });
  }

  // How far the target is from the golden weight if it is transposed; infinite if it cannot be.
  double transposed_distance(const Weight& golden, Weight& target) {
    const Dims& shape = target.tensor->shape;
    if (shape.size() != 2 || golden.tensor->shape != Dims{shape[1], shape[0]}) return HUGE_VAL;
    if (!target.transposed_summary)
      target.transposed_summary = summary_of(transposed(*target.tensor), *workers_);
    return relative_distance(golden.summary, *target.transposed_summary);
  }

  // Equal candidates, such as norm weights of all ones, pair in the order of their names.
  void pair_by_content(bool takes_near_constant) {
    std::multimap<int64_t, Weight*> by_count;
    for (Weight& weight : golden_) {
      if (weight.partner == nullptr) by_count.emplace(weight.summary.count, &weight);
    }
    for (Weight& weight : target_) {
      if (weight.partner != nullptr || (weight.is_near_constant() && !takes_near_constant))
        continue;
      Weight* nearest = nullptr;
      double least =
          weight.is_near_constant() || weight.summary.count < 16 ? kSameButRounding : kRelated;
      for (auto [item, end] = by_count.equal_range(weight.summary.count); item != end; ++item) {
        Weight& other = *item->second;
        if (other.partner != nullptr ||
            std::abs(other.summary.norm - weight.summary.norm) > least * other.summary.norm)
          continue;
        double distance = relative_distance(other.summary, weight.summary);
        if (distance > kRelated) distance = transposed_distance(other, weight);
        if (distance < least) {
          nearest = &other;
          least = distance;
        }
      }
      if (nearest != nullptr) join(*nearest, weight);
    }
  }

  void pair_last_of_shape() {
    std::map<Dims, std::array<std::vector<Weight*>, 2>> unpaired;
    for (std::vector<Weight>* side : {&golden_, &target_}) {
      for (Weight& weight : *side) {
        if (weight.partner == nullptr && weight.tensor->shape.size() > 1 &&
            tied_weight_of(weight, *side) == nullptr)
          unpaired[weight.tensor->shape][side == &target_ ? 1 : 0].push_back(&weight);
      }
    }
    for (const auto& [shape, both] : unpaired) {
      if (both[0].size() == 1 && both[1].size() == 1) join(*both[0][0], *both[1][0]);
    }
  }

  // Pairing by content would pass layers in another order, and two parts of a layer exchanged.
  void judge_renaming() {
    std::map<std::string, std::map<std::string, std::vector<const Weight*>>>
        kinds;  // By golden, then target.
    for (const Weight& weight : target_) {
      if (weight.is_renamed && !weight.is_near_constant() &&
          kind_of_layer(weight.name()) != weight.name())
        kinds[kind_of_layer(weight.partner->name())][kind_of_layer(weight.name())].push_back(
            &weight);
    }
    for (const auto& [golden, targets] : kinds) {
      for (const auto& [target, weights] : targets) {
        const bool is_exchanged = std::ranges::any_of(targets, [&](const auto& other) {
          return other.first != target && other.second.size() >= weights.size() &&
                 std::ranges::any_of(kinds, [&](const auto& kind) {
                   return kind.first != golden && kind.second.contains(target) &&
                          kind.second.contains(other.first);
                 });
        });
        for (size_t i = 0; i < weights.size(); ++i) {
          const std::string& source = weights[i]->partner->name();
          if (is_exchanged ||
              (i > 0 && strverscmp(weights[i - 1]->partner->name().c_str(), source.c_str()) > 0))
            blame(
                weights[i]->name(), Cause::kWiring,
                fmt::format("It holds the golden {}, which breaks the pattern of the other layers.",
                            source));
        }
      }
    }
  }

  static const Weight* tied_weight_of(const Weight& weight, const std::vector<Weight>& side) {
    const auto tied = std::ranges::find_if(side, [&](const Weight& other) {
      return other.partner != nullptr && !weight.is_near_constant() &&
             other.summary.digest == weight.summary.digest;
    });
    return tied == side.end() ? nullptr : &*tied;
  }

  void blame(const std::string& name, Cause cause, std::string reason,
             std::optional<double> error = {}, std::optional<double> limit = {}) {
    Finding& finding = result_.culprits.emplace_back();
    finding.place.parameter = name;
    finding.place.op = "parameter";
    finding.place.module =
        name.substr(0, name.find('.') == std::string::npos ? 0 : name.rfind('.'));
    finding.cause = cause;
    finding.reason = std::move(reason);
    finding.error_out = error;
    finding.error_limit = limit;
  }

  void measure(const Weight& golden, Weight& target) {
    WeightRow& row = result_.parameters.emplace_back();
    row.golden = golden.name();
    row.target = target.name();
    row.shape = target.tensor->shape;
    row.golden_shape = golden.tensor->shape;
    const double direct = row.shape == row.golden_shape
                              ? relative_distance(golden.summary, target.summary)
                              : HUGE_VAL;
    row.is_transposed = direct > kRelated &&
                        transposed_distance(golden, target) < std::min(direct / 2, HUGE_VAL) &&
                        element_count(row.shape) > std::ranges::max(row.shape);
    const bool is_reshaped = golden.tensor->parts.size() + target.tensor->parts.size() == 2 &&
                             golden.summary.count == target.summary.count &&
                             correspond(row.shape, row.golden_shape);
    if ((row.shape != row.golden_shape && !row.is_transposed && !is_reshaped) ||
        golden.summary.count != target.summary.count) {
      return blame(row.target, Cause::kShape,
                   fmt::format("It has shape {} in the target and {} in the golden checkpoint.",
                               to_string(Scalar(row.shape)), to_string(Scalar(row.golden_shape))));
    }
    const Summary& ours = golden.summary;
    const Summary& theirs = row.is_transposed ? *target.transposed_summary : target.summary;
    const bool is_identical =
        ours.digest == theirs.digest && golden.tensor->dtype() == target.tensor->dtype();
    const double distance =
        is_identical
            ? 0
            : distance_between(*golden.tensor,
                               row.is_transposed ? transposed(*target.tensor) : *target.tensor,
                               *workers_);
    row.distance = distance;
    row.relative = distance > 0 ? distance / (ours.norm > 0 ? ours.norm : theirs.norm) : 0;
    if (distance == 0 || ours.norm * theirs.norm > 0)
      row.cosine = cosine_from(ours.norm, theirs.norm, distance);
    Coverage& coverage = result_.coverage;
    coverage.exactly = coverage.values = ++coverage.compared;
    coverage.identical += is_identical ? 1 : 0;
    const DTypeInfo& coarser =
        std::max(info(golden.tensor->dtype()), info(target.tensor->dtype()),
                 [](const auto& a, const auto& b) { return a.roundoff < b.roundoff; });
    // Subnormal numbers are rounded to a fixed spacing.
    const double limit = 2 * coarser.roundoff *
                         (1 + coarser.smallest / std::max(ours.rms(), coarser.smallest * 1e-3));
    if (ours.pattern != theirs.pattern) {
      blame(row.target, Cause::kNonFinite,
            fmt::format("It has {} NaN or Inf in the target and {} in the golden checkpoint.",
                        theirs.non_finite(), ours.non_finite()));
    } else if (options_.exact ? !is_identical : *row.relative > limit) {
      blame(row.target, Cause::kWeight,
            fmt::format("Its distance from the golden {} is {:.3g}, and its cosine {:.6f}.",
                        row.golden, distance, row.cosine.value_or(0)),
            row.relative, options_.exact ? 0 : limit);
    }
  }

  // Where other matrices are transposed too, that is the framework's layout, and no mistake.
  void judge_transposes() {
    bool is_layout = false;
    std::set<std::string> transposed_kinds;
    for (const WeightRow& row : result_.parameters) {
      is_layout = is_layout || (row.is_transposed && row.shape != row.golden_shape);
      if (row.is_transposed) transposed_kinds.insert(kind_of_layer(row.target));
    }
    for (const WeightRow& row : result_.parameters) {
      if (row.is_transposed && !is_layout) {
        blame(row.target, Cause::kWeight,
              fmt::format(
                  "It is the transpose of the golden {}, while matrices of other shapes are not.",
                  row.golden));
      } else if (is_layout && !row.is_transposed && row.relative < kSameButRounding &&
                 transposed_kinds.contains(kind_of_layer(row.target))) {
        blame(row.target, Cause::kWeight,
              "It is not transposed, while the same matrix of other layers is.");
      }
    }
  }

  void add_unpaired(const Weight& weight, const std::vector<Weight>& side) {
    const bool is_target = &side == &target_;
    WeightRow& row = result_.parameters.emplace_back();
    (is_target ? row.target : row.golden) = weight.name();
    (is_target ? row.shape : row.golden_shape) = weight.tensor->shape;
    if (const Weight* tied = tied_weight_of(weight, side)) {
      row.tied_to = tied->name();
      return;
    }
    ++(is_target ? result_.coverage.not_compared : result_.coverage.golden_not_compared);
    if (!is_bookkeeping(*weight.tensor))
      blame(weight.name(), Cause::kOneSided,
            fmt::format("Only the {} has it.", is_target ? "target" : "golden checkpoint"));
  }

  const CompareOptions& options_;
  CheckpointComparison& result_;
  size_t total_;
  size_t done_ = 0;
  std::unique_ptr<Workers> workers_ = make_thread_pool();
  std::vector<Weight> golden_;
  std::vector<Weight> target_;
};

void note_kinds(CheckpointComparison& result) {
  const auto note = [&](std::string_view what, const auto& test) {
    const auto first = std::ranges::find_if(result.parameters, test);
    if (first == result.parameters.end()) return;
    const bool has_two_names =
        !first->golden.empty() && !first->target.empty() && first->golden != first->target;
    result.notes.push_back(fmt::format("{}: {} (first: {}{}).", what,
                                       std::ranges::count_if(result.parameters, test),
                                       first->target.empty() ? first->golden : first->target,
                                       has_two_names ? " is the golden " + first->golden : ""));
  };
  using Row = const WeightRow&;
  note("Only in the target, not compared",
       [](Row row) { return row.golden.empty() && row.tied_to.empty(); });
  note("Only in the golden checkpoint, not compared",
       [](Row row) { return row.target.empty() && row.tied_to.empty(); });
  note("Renamed", [](Row row) { return row.distance && row.golden != row.target; });
  note("Transposed", [](Row row) { return row.is_transposed; });
  note("Tied to another, and saved once on the other side",
       [](Row row) { return !row.tied_to.empty(); });
}

}  // namespace

CheckpointComparison compare_checkpoints(const std::filesystem::path& golden,
                                         const std::filesystem::path& target,
                                         const CompareOptions& options) {
  const std::array both{open_checkpoint(golden), open_checkpoint(target)};
  CheckpointComparison result;

  CheckpointComparer(both[0], both[1], options, result).compare();
  note_kinds(result);
  for (const Checkpoint& checkpoint : both) {
    const std::string path = (&checkpoint == both.data() ? golden : target).string();
    for (const std::string& note : checkpoint.notes)
      result.notes.push_back(fmt::format("{}: {}.", path, note));
    if (!checkpoint.unread.empty())
      result.notes.push_back(fmt::format("{}: tensors not read: {}. First: {}", path,
                                         checkpoint.unread.size(), checkpoint.unread[0]));
  }
  // The worst first; and before those, what has no measure because it is worse.
  std::ranges::stable_sort(result.culprits, std::greater(), [](const Finding& finding) {
    return finding.error_out.value_or(finding.cause == Cause::kOneSided ? 0 : HUGE_VAL);
  });
  const int64_t faults = std::ssize(result.culprits);
  if (result.coverage.compared == 0) {
    result.culprits.clear();
    result.summary =
        "The checkpoints have no tensor in common, by name or by content. Use --mapping.";
  } else if (faults > 0) {
    result.verdict = Verdict::kDiverged;
    result.summary = fmt::format("The checkpoints differ in {}.", counted(faults, "tensor"));
    result.culprits.resize(std::min(result.culprits.size(), kMostCulprits));
    result.more_culprits = faults - std::ssize(result.culprits);
  } else if (!both[0].unread.empty() || !both[1].unread.empty()) {
    result.summary = "What was compared agrees, but some tensors could not be read.";
  } else {
    const bool is_identical = result.coverage.identical == result.coverage.values;
    result.verdict = is_identical ? Verdict::kIdentical : Verdict::kEquivalent;
    result.summary = is_identical ? "Every tensor that was compared has the same bits."
                                  : "The checkpoints differ by rounding only.";
  }
  return result;
}

}  // namespace numprobe
