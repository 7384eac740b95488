#include "follow/follower.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "follow/golden_run.h"
#include "graph/synonyms.h"
#include "graph/tolerances.h"
#include "trace/following.h"

namespace numprobe {
namespace {

using enum Fit::Kind;

// Why a call runs freely.
constexpr std::string_view kNoPartner = "they have no golden partner";
constexpr std::string_view kNoTensor = "the golden tensors were not kept";
constexpr std::string_view kOtherShape = "the golden tensors have another shape or order";

constexpr std::string_view kNoGradient = "gradients not followed, as the golden ones were not kept";
constexpr std::string_view kOwnDraw = "random draws not followed, with no golden one like them";

std::shared_ptr<const Operators> operators_with(std::vector<Dialect> dialects, const Trace& trace) {
  auto operators = std::make_shared<Operators>(std::move(dialects));
  operators->add_rules(trace);
  return operators;
}

Follower::Replacements listed(std::optional<Replacement> replacement) {
  return replacement ? Follower::Replacements{std::move(*replacement)} : Follower::Replacements{};
}

}  // namespace

Follower::Follower(const RecordOptions& options, const std::filesystem::path& output,
                   Process process, std::vector<Dialect> dialects)
    : golden_run_(open_golden(options, output)),
      trace_(options.ranks.contains(process.rank) ? golden_trace(golden_run_, process)
                                                  : golden_run_.first()),
      operators_(operators_with(std::move(dialects), trace_)),
      names_(options.mapping.empty() ? ModuleNames() : ModuleNames::read(options.mapping)),
      patterns_(options.substitute),
      world_size_(process.world_size) {}

void Follower::check_model(std::span<const int64_t> sizes) const {
  // A rank holds other parts of a model that is split otherwise.
  if (golden_run_.first().process().world_size == world_size_) numprobe::check_model(trace_, sizes);
}

std::vector<std::pair<std::string, std::string>> Follower::facts() const {
  std::vector<std::pair<std::string, std::string>> facts;
  facts.emplace_back(kFollowFact, golden_run_.path().string());
  if (!patterns_.empty())
    facts.emplace_back(kSubstituteFact, fmt::format("{}", fmt::join(patterns_, "\n")));
  for (const auto& [target, golden] : names_.declarations())
    facts.emplace_back(std::string(kMappingFact) + target, golden);
  return facts;
}

void Follower::go_to_step(int64_t number, Count count) {
  count_ = std::move(count);
  if (std::exchange(number_, number) == number) return;
  step_.reset();
  trace_.release_pages();
  step_.emplace(trace_.has_step(number) ? trace_.load(number) : Step{}, operators_, names_);
  NamePatterns modules(patterns_);
  if (!modules.empty()) step_->before_substitutes = step_->golden.values_before(modules);
}

void Follower::count_free(const LiveModule& module, std::string_view reason) const {
  count_(fmt::format("{}, as {}", kFreeCallsGap, reason),
         module.path.empty() ? module.type : module.path);
}

bool Follower::is_substituted(const LiveModule& module) {
  Call call;
  call.kind = CallKind::kModule;
  call.module = module.path;
  call.name = module.type;
  return substitute_.matches(call);
}

std::optional<Replacement> Follower::replace(const Graph& live, ValueId golden, ValueId own,
                                             const LiveTensor& tensor, std::string label) {
  const Fit fit = fit_of({step_->golden.graph, live}, golden, own);
  if (fit.kind != kReplaceable) return std::nullopt;
  Replacement replacement = replacement_by(step_->golden.graph, golden, std::move(label));
  // What is left of the error of a tensor that was replaced already is that of its cast.
  const bool is_near = fit.error <= kTolerances.matching.near_result;
  if (std::exchange(step_->placed[tensor.storage], replacement.golden.data) ==
          replacement.golden.data &&
      fit.error <= info(tensor.value.dtype).roundoff)
    return std::nullopt;
  // A tensor that is far off may be the wrong one, and right where else it is used.
  replacement.needs_copy = !is_near;
  return replacement;
}

Follower::Replacements Follower::meet(std::span<const LiveModule> modules,
                                      std::span<const LiveState> state) {
  std::vector<LiveModule> called(modules.begin(), modules.end());
  std::erase_if(called, [&](const LiveModule& module) {
    return !module.path.empty() && step_->golden.is_container(names_.to_golden(module.path));
  });
  const Graph model = graph_of(step_of_model(called, state));
  const Pairing pairing = step_->cursor.pair_model(model);
  std::set<std::string_view> substituted;
  for (const LiveModule& module : modules) {
    if (is_substituted(module)) substituted.insert(module.path);
  }
  Replacements replacements;
  for (CallId id = 1; id <= state.size(); ++id) {
    const LiveTensor& tensor = state[id - 1].tensor;
    const Call& golden = step_->golden.graph.calls[pairing.golden_of[id]];
    step_->state_storages.insert(tensor.storage);
    if (golden.outputs.empty()) continue;
    const ValueId value = golden.outputs[0].value;
    step_->parameters[qualified_name(model.calls[id])] = {
        qualified_name(golden), value, substituted.contains(state[id - 1].module)};
    if (!substitute_.empty()) continue;
    if (auto found = replace(model, value, id, tensor, std::to_string(id - 1)))
      replacements.push_back(std::move(*found));
  }
  return replacements;
}

Follower::Replacements Follower::at_boundary(Scope scope, const LiveModule& module,
                                             const Graph& call, Tensors tensors,
                                             const std::vector<SlotPair>& pairs) {
  const GoldenStep& golden = step_->golden;
  Replacements replacements;
  std::string_view obstacle = pairs.empty() && !tensors.empty() ? kOtherShape : "";
  for (const auto& [ours, own] : pairs) {
    const LiveTensor& tensor = tensors[own->value - 1];
    const Fit fit = fit_of({golden.graph, call}, ours->value, own->value);
    // Masks and indices come in many forms, and have no rounding to pass on.
    const bool is_data = is_inexact(tensor.value.dtype) && own == pairs[0].target;
    if (fit.kind == kNotKept || (fit.kind == kOtherForm && is_data))
      obstacle = fit.kind == kNotKept ? kNoTensor : kOtherShape;
    // The user's own tensors stay as they are. A copy of a cache would miss its updates.
    const bool is_given =
        golden.is_given(ours->value) || step_->state_storages.contains(tensor.storage);
    if (is_given &&
        (fit.error <= info(tensor.value.dtype).roundoff || golden.is_written(ours->value)))
      continue;
    if (auto found = replace(call, ours->value, own->value, tensor, dotted_label(*own))) {
      found->needs_copy = found->needs_copy || is_given;
      replacements.push_back(std::move(*found));
    }
  }
  if (!obstacle.empty() && step_->free_calls.insert(scope).second) count_free(module, obstacle);
  return replacements;
}

std::pair<Follower::Scope, Follower::Replacements> Follower::enter(Scope outer,
                                                                   const LiveModule& module,
                                                                   Tensors inputs,
                                                                   bool is_recomputed) {
  const Graph call = graph_of(step_of_call(CallKind::kModule, inputs));
  const Scope scope = step_->cursor.enter(outer, module, call, is_recomputed);
  if (scope == outer && (substitute_.empty() || is_substituted(module)))
    count_free(module, kNoPartner);
  if (scope == outer || !substitute_.empty()) return {scope, {}};
  const Sides sides{step_->golden.graph, call};
  const Call& golden = sides.golden.calls[step_->cursor.partner_of(scope)];
  return {scope,
          at_boundary(scope, module, call, inputs, paired_inputs(sides, golden, call.calls[1]))};
}

std::pair<Follower::Replacements, std::vector<std::string>> Follower::leave(
    Scope scope, const LiveModule& module, Tensors results) {
  const Graph call = graph_of(step_of_call(CallKind::kModule, results));
  const Sides sides{step_->golden.graph, call};
  const CallId partner = step_->cursor.partner_of(scope);
  const std::vector<SlotPair> pairs =
      paired_outputs(sides, sides.golden.calls[partner], call.calls[1]);
  std::vector<std::string> labels;
  for (const auto& [golden, own] : pairs) {
    const auto gradients = step_->golden.gradients_of(partner, *golden);
    if (gradients.empty() || fit_of(sides, golden->value, own->value).kind == kOtherForm ||
        !(substitute_.empty() || step_->before_substitutes.contains(golden->value)))
      continue;
    step_->gradients[{scope, labels.emplace_back(dotted_label(*own))}] = gradients;
  }
  Replacements replacements;
  if (substitute_.empty() || is_substituted(module))
    replacements = at_boundary(scope, module, call, results, pairs);
  return {std::move(replacements), std::move(labels)};
}

Follower::Replacements Follower::result_gradient(Scope scope, const std::string& label,
                                                 const LiveTensor& gradient) {
  std::span<const ValueId>& goldens = step_->gradients[{scope, label}];
  if (goldens.empty()) return {};
  const ValueId golden = std::exchange(goldens, goldens.subspan(1))[0];
  const Graph call = graph_of(step_of_call(CallKind::kModule, {&gradient, 1}));
  if (!step_->loss_scale)
    step_->loss_scale = loss_scale_between({step_->golden.graph, call}, golden, 1);
  return listed(replace_gradient(call, golden, 1, gradient, label));
}

// An optimizer may take gradients that are still scaled, or no longer.
std::optional<Replacement> Follower::replace_gradient(Graph live, ValueId golden, ValueId own,
                                                      const LiveTensor& tensor, std::string label) {
  const double scale = step_->loss_scale.value_or(1);
  const double ratio =
      Magnitude::of(live, own).norm / Magnitude::of(step_->golden.graph, golden).norm;
  const bool is_scaled = std::abs(std::log(ratio / scale)) < std::abs(std::log(ratio));
  if (is_scaled)
    live.values[own].summary = std::make_shared<Summary>(scaled(*tensor.value.summary, 1 / scale));
  if (fit_of({step_->golden.graph, live}, golden, own).kind == kNotKept) count_(kNoGradient, label);
  std::optional<Replacement> found = replace(live, golden, own, tensor, std::move(label));
  if (found && is_scaled) found->factor = scale;
  return found;
}

Follower::Replacements Follower::parameter(CallKind kind, const std::string& name,
                                           Tensors tensors) {
  const auto known = step_->parameters.find(name);
  if (known == step_->parameters.end()) return {};
  Parameter& own = known->second;
  const auto calls = step_->golden.calls_of_parameter(kind, own.golden_name);
  const size_t position = own.calls[kind]++;
  const bool is_wanted =
      substitute_.empty() ||
      (kind == CallKind::kGradient &&
       (own.is_substituted || step_->before_substitutes.contains(own.golden_value)));
  if (position >= calls.size() || !is_wanted) return {};
  const Call& golden = step_->golden.graph.calls[calls[position]];
  const Graph call = graph_of(step_of_call(kind, tensors));
  Replacements replacements;
  for (const Slot& slot : call.calls[1].inputs) {
    for (const Slot* same :
         tensors_in(kind == CallKind::kUpdate ? golden.inputs : golden.outputs)) {
      if (common_argument(same->name) != common_argument(slot.name) || same->index != slot.index)
        continue;
      const LiveTensor& tensor = tensors[slot.value - 1];
      auto found =
          slot.name.starts_with("state")
              ? replace(call, same->value, slot.value, tensor, dotted_label(slot))
              : replace_gradient(call, same->value, slot.value, tensor, dotted_label(slot));
      if (found) replacements.push_back(std::move(*found));
    }
  }
  return replacements;
}

Follower::Replacements Follower::draw(Scope scope, std::string_view name, const LiveTensor& drawn,
                                      bool is_recomputed) {
  if (!substitute_.empty() || !drawn.value.summary) return {};
  const Graph& golden = step_->golden.graph;
  const Operator& own = operators_->named(name);
  const bool is_choice = own.kind == OperatorKind::kSelect;
  const auto drawn_by = [&](CallId id) {
    const std::vector<Slot>& outputs = golden.calls[id].outputs;
    return outputs.empty() ? 0 : outputs.back().value;
  };
  const auto suits = [&](CallId id) {
    return (own.has(kDrawsMask) ? golden.op(id).has(kDrawsMask) : golden.op(id).name == own.name) &&
           correspond(golden.values[drawn_by(id)].shape(), drawn.value.shape());
  };
  // A recomputation restores the generator, and so draws the same bits again.
  CallId& first = step_->draws[drawn.value.summary->digest];
  const CallId partner =
      is_recomputed && scope == 0 ? first : step_->cursor.next_operator(scope, suits);
  if (!is_recomputed) first = partner;
  const ValueId value = drawn_by(partner);
  const bool is_kept = value != 0 && golden.content_of(value).data != nullptr;
  if (is_kept && (is_choice || are_drawn_alike(*golden.statistics_of(value), *drawn.value.summary,
                                               own.has(kDrawsMask))))
    return {replacement_by(golden, value, "")};
  if (!is_choice) count_(kOwnDraw, name);
  return {};
}

}  // namespace numprobe
