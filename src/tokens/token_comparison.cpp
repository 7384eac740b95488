#include "tokens/token_comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <future>
#include <numeric>
#include <ranges>

#include "base/text.h"
#include "graph/tolerances.h"
#include "tokens/packing_faults.h"
#include "tokens/row_judge.h"

namespace numprobe {
namespace {

// The passes of one model under the same weights: the golden run's, and the target's.
using Groups = std::map<std::pair<int, std::string>, std::array<std::vector<uint32_t>, 2>>;

Graph first_step_of(const Run& run, const Passes& passes,
                    const std::shared_ptr<const Operators>& operators) {
  return {run.traces().at(passes.passes[0].rank).load(passes.passes[0].step), operators};
}

bool has_same_places(const Passes& golden, const Passes& target, const Groups& groups,
                     bool with_ids) {
  const auto is_same = [&](uint32_t first, uint32_t second) {
    const Pass& ours = golden.passes[first];
    const Pass& theirs = target.passes[second];
    return std::tie(ours.step, ours.rank, ours.inputs.shape) ==
               std::tie(theirs.step, theirs.rank, theirs.inputs.shape) &&
           (!with_ids || (ours.inputs.ids == theirs.inputs.ids &&
                          (ours.inputs.positions.empty() || theirs.inputs.positions.empty() ||
                           ours.inputs.positions == theirs.inputs.positions)));
  };
  return std::ranges::all_of(groups | std::views::values, [&](const auto& group) {
    return std::ranges::equal(group[0], group[1], is_same);
  });
}

// The largest relative distance of the weights of one module.
double level_of_weights(const Passes& golden, const Passes& target, int number,
                        const ModuleNames& names) {
  if (!golden.weights.contains(number) || !target.weights.contains(number)) return 0;
  const Passes::Weights& ours = golden.weights.at(number);
  std::map<std::string, std::pair<double, double>> modules;  // Distance, norm.
  for (const auto& [name, weight] : target.weights.at(number)) {
    const auto partner = ours.find(names.to_golden(name));
    if (partner == ours.end() || partner->second.count != weight.count) continue;
    auto& [distance, norm] = modules[name.substr(0, name.rfind('.') + 1)];
    distance = std::hypot(distance, length(weight.sketch - partner->second.sketch));
    norm = std::hypot(norm, partner->second.norm);
  }
  double level = 0;
  for (const auto& [distance, norm] : modules | std::views::values) {
    // Weights that are further apart are a culprit, or hold their rows in another order.
    if (distance < kTolerances.propagation.linear_range * norm)
      level = std::max(level, distance / norm);
  }
  return level;
}

class TokenComparer {
 public:
  TokenComparer(const Run& golden, const Run& target, const CompareOptions& options,
                const Reader& reader)
      : golden_run_(golden),
        target_run_(target),
        operators_(reader.operators_of({&golden, &target})) {
    std::future<Passes> reading = std::async(std::launch::async, [&] {
      return read_passes(golden, options.steps, options.ranks, operators_);
    });
    target_ = read_passes(target, options.steps, options.ranks, operators_);
    golden_ = reading.get();
    if (options.mapping) result_.names = ModuleNames::read(*options.mapping);
    if (options.sequences) given_ = read_sequences(*options.sequences);
  }

  std::optional<TokenComparison> compare() && {
    if (golden_.passes.empty() || target_.passes.empty()) return std::nullopt;
    pair_names();
    const Groups groups = find_groups();
    if (groups.empty()) return std::nullopt;
    const bool has_ids = golden_.passes[0].inputs.has_ids && target_.passes[0].inputs.has_ids;
    result_.report.regroups = !has_same_places(golden_, target_, groups, has_ids);
    result_.covers_all_steps = result_.report.regroups && golden_.weights.size() <= 1 &&
                               target_.weights.size() <= 1 && !golden_.has_gradients &&
                               !target_.has_gradients;
    for (const auto& [key, passes] : groups) {
      const Tokens golden(golden_, passes[0]);
      const Tokens target(target_, passes[1]);
      const Boundaries boundaries(golden, target, result_.names);
      const Alignment alignment =
          result_.report.regroups
              ? align(golden, target, std::bind_front(&Boundaries::nearness, &boundaries), given_)
              : align_in_place(golden);
      // The calls themselves show best how batches of one shape differ.
      if (!alignment.problem.empty() && !given_ &&
          (!has_ids || (alignment.others > 0 && has_same_places(golden_, target_, groups, false))))
        return std::nullopt;
      if (!alignment.problem.empty())
        doubt(alignment.problem, alignment.others > 0
                                     ? "Give both runs the same tokens. If they have them, state "
                                       "the sequences: --sequences FILE"
                                     : "State the sequences: --sequences FILE");
      if (!alignment.pairs.empty()) judge(boundaries, alignment, key.first);
      if (result_.culprit) break;
    }
    finish();
    return std::move(result_);
  }

 private:
  void doubt(std::string problem, std::string remedy) {
    if (result_.doubt.empty())
      std::tie(result_.doubt, result_.remedy) = std::pair(std::move(problem), std::move(remedy));
  }

  // A pipeline's first stage shows only its own modules, so the others keep their paths.
  void pair_names() {
    const Graph golden = first_step_of(golden_run_, golden_, operators_);
    const Graph target = first_step_of(target_run_, target_, operators_);
    Pairing pairing = pair_calls({golden, target}, std::move(result_.names), Batches::kAny);
    result_.packings = find_packings({golden, target}, pairing);
    result_.names = std::move(pairing.names);
  }

  Groups find_groups() {
    Groups groups;
    for (uint32_t pass = 0; pass < golden_.passes.size(); ++pass)
      groups[{golden_.passes[pass].weights, golden_.passes[pass].model}][0].push_back(pass);
    for (uint32_t pass = 0; pass < target_.passes.size(); ++pass)
      groups[{target_.passes[pass].weights, result_.names.to_golden(target_.passes[pass].model)}][1]
          .push_back(pass);
    const auto last_of = [](const Passes& run) {
      return std::ranges::max_element(run.passes, {}, &Pass::weights)->weights;
    };
    const int last = std::min(last_of(golden_), last_of(target_));
    std::erase_if(groups, [&](const auto& group) {
      const auto& [key, passes] = group;
      const bool is_one_sided = passes[0].empty() || passes[1].empty();
      if (is_one_sided && key.first <= last && !lone_model_)
        lone_model_ =
            fmt::format("only the {} calls {}", passes[0].empty() ? "target" : "golden run",
                        key.second.empty() ? "the model with some of the weights" : key.second);
      return is_one_sided;
    });
    return groups;
  }

  void judge(const Boundaries& boundaries, const Alignment& alignment, int weights) {
    Columns columns(boundaries, alignment, [this] {
      for (const Run* run : {&golden_run_, &target_run_})
        std::ranges::for_each(run->traces() | std::views::values, &Trace::release_pages);
    });
    const double roundoff =
        std::max({golden_.roundoff, target_.roundoff, 4 * info(DType::kFloat32).roundoff});
    const double rounding = roundoff + level_of_weights(golden_, target_, weights, result_.names);
    std::vector<size_t> order(alignment.pairs.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t pair) { return alignment.pairs[pair].place; });
    std::vector<uint16_t> map_columns(order.size());
    std::vector<TokenPlace> firsts;
    for (size_t i = 0; i < order.size(); ++i) {
      const size_t column = i * std::min(order.size(), kMostMapColumns) / order.size();
      map_columns[order[i]] = static_cast<uint16_t>(column);
      if (column == firsts.size()) firsts.push_back(alignment.pairs[order[i]].place);
    }
    const RowJudgement judgement = judge_rows(columns, rounding, map_columns);
    const double level = judgement.outputs ? median_of(judgement.outputs->errors) : 0;
    // Later steps add the errors of their weights, which are known.
    if (result_.report.tokens == 0) result_.level = level;
    std::optional<TokenFault> fault = judgement.fault;
    if (!fault && result_.report.regroups && judgement.flips == 0)
      fault = judge_gradients(columns, rounding, level);
    if (fault) {
      result_.culprit = explain(*fault, columns, target_run_, operators_);
      result_.culprit->is_sure = judgement.fault || alignment.is_one_to_one;
    }
    audit(judgement, columns, rounding, order);
    TokenReport& report = result_.report;
    if (fault || report.map.columns.empty()) report.map = map_of(judgement, std::move(firsts));
    report.sequences += alignment.sequences;
    report.tokens += std::ssize(alignment.pairs);
    report.decoded += std::ranges::count(alignment.pairs, true, &TokenPair::is_decoded);
    report.padding += alignment.padding;
    report.boundaries = std::max(report.boundaries, columns.measured);
    report.flips += judgement.flips;
    report.parted.insert(report.parted.end(), alignment.parted.begin(), alignment.parted.end());
    report.nearest_to_limit = std::max(report.nearest_to_limit, judgement.nearest_to_limit);
  }

  // Limits compound, so each token's output must also be near by itself, or follow a flip.
  void audit(const RowJudgement& judgement, const Columns& columns, double rounding,
             const std::vector<size_t>& order) {
    const std::string remedy =
        rounding > kTolerances.matching.same_result
            ? "Record both runs in float32, without autocast or TF32."
            : "Record both runs with the same batches, so that their operators compare.";
    if (judgement.doubtful_site)
      doubt(fmt::format("The rows of {} are unrelated in the two runs, and 16 bits hide whether "
                        "that matters.",
                        columns.sites[*judgement.doubtful_site].path),
            remedy);
    if (!judgement.outputs) {
      if (result_.report.regroups && !(golden_.has_gradients && target_.has_gradients))
        doubt(
            "The model's output was not compared: it has no row of the same width for a token in "
            "both runs.",
            "Give run.save() the same part of it in both runs.");
      return;
    }
    const Column& outputs = *judgement.outputs;
    const double ceiling = kTolerances.tokens.output_margin * std::sqrt(rounding);
    size_t excused = 0;
    const size_t first = result_.report.outputs.size();
    for (const size_t pair : order) {
      const float error = outputs.errors[pair];
      if (error < 0) continue;
      const TokenPair& own = columns.pairs[pair];
      const Tokens& tokens = columns.boundaries.target;
      const float root = std::sqrt(static_cast<float>(judgement.output_boundary->width));
      result_.report.outputs.push_back(
          {own.place, target_.passes[tokens.all[static_cast<size_t>(own.target)].pass].step, error,
           error * outputs.golden_norms[pair] / root});
      if (error <= ceiling) continue;
      if (judgement.follows_flip[pair]) {
        ++excused;
        continue;
      }
      doubt(fmt::format("The model's output for sequence {}, position {} is {:.1e} off. That may "
                        "be rounding or a fault: no single module adds enough to be blamed.",
                        own.place.sequence, own.place.position, error),
            remedy);
    }
    if (2 * excused > result_.report.outputs.size() - first)
      doubt("Most tokens' outputs are far off, after choices that flipped on ties.", remedy);
  }

  // The deepest level of modules that fits.
  [[nodiscard]] TokenReport::Map map_of(const RowJudgement& judgement,
                                        std::vector<TokenPlace> firsts) const {
    constexpr size_t kMostRows = 130;
    std::vector<size_t> rows{0};
    for (bool has_grown = true; has_grown;) {
      std::vector<size_t> deeper;
      for (const size_t site : rows) {
        const size_t before = deeper.size();
        std::ranges::copy_if(target_.sites[site].children, std::back_inserter(deeper),
                             [&](size_t child) { return !judgement.map[child].empty(); });
        if (deeper.size() == before && site != 0) deeper.push_back(site);
      }
      has_grown = deeper != rows && (deeper.size() <= kMostRows || rows.size() < 4);
      if (has_grown) rows = std::move(deeper);
    }
    TokenReport::Map map{.modules = {}, .columns = std::move(firsts), .errors = {}};
    for (const size_t site : rows) {
      map.modules.push_back(target_.sites[site].path);
      map.errors.emplace_back(judgement.map[site]).resize(map.columns.size());
    }
    return map;
  }

  void finish() {
    TokenReport& report = result_.report;
    if (result_.culprit) report.affects_prefill = result_.culprit->affects_prefill;
    if (result_.culprit && !result_.packings.empty()) {
      Finding& finding = result_.culprit->finding;
      finding = blame_packing(finding, result_.packings,
                              {first_step_of(golden_run_, golden_, operators_),
                               first_step_of(target_run_, target_, operators_)})
                    .value_or(finding);
    }
    if (result_.report.regroups) {
      if (golden_.has_unfinished_step || target_.has_unfinished_step)
        doubt("What was compared agrees, but a recording ends early.",
              "Use --steps to judge the whole steps alone.");
      if (lone_model_)
        doubt(fmt::format("What was compared agrees, but {}.", *lone_model_),
              "Call the same models in both runs, or pair them with --mapping FILE.");
      if (golden_.saving_steps != target_.saving_steps)
        doubt("What was compared agrees, but the runs save values in other steps.",
              "Give run.save() the same values in the same step of both runs.");
    }
    if (!report.parted.empty()) {
      result_.notes.push_back(
          fmt::format("Sequences that part where a token was sampled, and were compared up to "
                      "there: {} (first: sequence {}, from position {}).",
                      report.parted.size(), report.parted[0].sequence, report.parted[0].position));
    }
    if (report.flips > 0)
      result_.notes.push_back(
          fmt::format("Tokens for which a router or another choice flips on a tie: {}. Their later "
                      "modules were judged on the errors that they were given.",
                      report.flips));
  }

  const Run& golden_run_;
  const Run& target_run_;
  std::shared_ptr<const Operators> operators_;
  Passes golden_;
  Passes target_;
  std::optional<PrefixTree> given_;
  std::optional<std::string> lone_model_;
  TokenComparison result_;
};

}  // namespace

std::optional<TokenComparison> compare_tokens(const Run& golden, const Run& target,
                                              const CompareOptions& options, const Reader& reader) {
  // Rows are read where they lie, which a trace that another node sends does not allow.
  const auto has_rows = [](const Run& run) {
    return !run.first().fact("tokens").empty() &&
           std::ranges::none_of(run.traces() | std::views::values, &Trace::is_imported);
  };
  if (has_rows(golden) && has_rows(target))
    return TokenComparer(golden, target, options, reader).compare();
  if (options.sequences)
    throw Error("--sequences needs two runs that were recorded with --tokens.");
  return std::nullopt;
}

}  // namespace numprobe
