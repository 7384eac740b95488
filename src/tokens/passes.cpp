#include "tokens/passes.h"

#include <algorithm>
#include <list>
#include <unordered_map>
#include <unordered_set>

#include "graph/data_flow.h"
#include "graph/fingerprint.h"
#include "graph/kernel_precision.h"
#include "tokens/row_layout.h"
#include "tokens/stretches.h"

namespace numprobe {
namespace {

using enum Boundary::Kind;
// The passes whose last result has a digest, in a step. A later stage of a pipeline takes it.
using StageResults = std::multimap<std::pair<int64_t, uint64_t>, uint32_t>;

bool has_token_rows(const Value& value) {
  const size_t axes = value.shape().size();
  return value.rows->data != nullptr && (axes == 2 || axes == 3) &&
         value.rows->cut == RowCut{value.shape().back()} && value.summary &&
         value.rows->count <= INT32_MAX;
}

std::array<int32_t, 2> axes_of(const Dims& shape) {
  return {shape.size() == 3 ? static_cast<int32_t>(shape[0]) : 0,
          static_cast<int32_t>(shape[shape.size() - 2])};
}

void add_weight(const Call& call, const Value& value, Passes::Weights& weights) {
  if (value.summary && !value.shard)
    weights[qualified_name(call)] = {value.summary->count, value.summary->norm,
                                     value.summary->sketch};
}

// Adds the passes of one step of one rank.
class StepReader {
 public:
  StepReader(const Graph& step, bool has_operators, int& weights, StageResults& stages, Passes& all)
      : step_(step),
        ends_(ends_of_calls(step)),
        gains_(mixing_gains(step)),
        least_gain_(has_operators ? 0 : 1),
        weights_(weights),
        stages_(stages),
        all_(all),
        places_(step.calls.size()) {}

  void read() {
    for (CallId id = 1; id < step_.call_end(); ++id) {
      const Call& call = step_.calls[id];
      if (call.kind == CallKind::kSaved) all_.saving_steps.insert(step_.number);
      if (call.kind == CallKind::kOptimizer) ++weights_;
      if (call.kind == CallKind::kUpdate && !call.outputs.empty())
        add_weight(call, step_.values[call.outputs[0].value], all_.weights[weights_]);
      if (call.kind != CallKind::kModule || call.has(kRecomputed)) continue;
      if (call.phase == Phase::kBackward) {
        for (const auto* slots : {&call.inputs, &call.outputs}) {
          for (const Slot& slot : *slots) add_gradient(call, slot);
        }
      } else if (step_.enclosing(call.parent, CallKind::kModule) == 0 && enter_pass(id)) {
        previous_ = add_module(id, 0, previous_);
        note_result(id);
      }
    }
  }

 private:
  struct CallPlace {
    uint32_t pass = 0;
    size_t site = 0;
    bool is_first_to_take_input = false;
  };

  using Source = std::pair<Tensor, RowFinder>;

  struct Selected {
    Tensor tensor;
    int64_t count = 0;  // Of its own rows.
  };

  // A call without ids goes on with the pass before it, as a head or a loss does.
  bool enter_pass(CallId id) {
    const Call& call = step_.calls[id];
    const bool goes_on =
        pass_ && token_ids_of(step_, call) == nullptr && !occurrences_.contains(call.module);
    if (goes_on) return true;
    occurrences_.clear();
    whole_tensors_.clear();
    taken_.clear();
    previous_ = 0;
    const auto stage = stages_.find({step_.number, first_digest_in(id)});
    is_later_stage_ = stage != stages_.end() && all_.passes[stage->second].rank != step_.rank;
    if (is_later_stage_) {
      pass_ = stage->second;
      stages_.erase(stage);
      return true;
    }
    std::optional<ModelInputs> inputs = model_inputs(step_, id, ends_[id]);
    pass_ = inputs ? std::optional<uint32_t>(all_.passes.size()) : std::nullopt;
    if (!inputs) return false;
    all_.passes.push_back(
        {step_.number, step_.rank, weights_, std::string(call.module), std::move(*inputs)});
    return true;
  }

  [[nodiscard]] uint64_t first_digest_in(CallId model) const {
    for (CallId id = model; id < ends_[model]; ++id) {
      for (const Slot& input : step_.calls[id].inputs) {
        // What a stage receives has no rows, as it may not have arrived yet.
        const Value& value = step_.values[input.value];
        if (step_.calls[id].kind == CallKind::kModule && is_inexact(value.dtype) && value.summary &&
            value.shape().size() > 1 && value.shape().size() < 4)
          return value.summary->digest;
      }
    }
    return 0;
  }

  void note_result(CallId model) {
    const std::vector<const Slot*> results = tensors_in(step_.calls[model].outputs);
    if (!results.empty() && has_token_rows(step_.values[results[0]->value]))
      stages_.insert({{step_.number, step_.values[results[0]->value].summary->digest}, *pass_});
  }

  // A site that is new comes after the one that was called before it.
  size_t site_of(const Call& call, size_t parent, size_t previous) {
    const int occurrence = occurrences_[call.module]++;
    const auto [known, is_new] =
        all_.site_numbers.try_emplace({std::string(call.module), occurrence}, all_.sites.size());
    if (!is_new) return known->second;
    Site& site = all_.sites.emplace_back();
    std::tie(site.path, site.type, site.occurrence, site.parent) =
        std::tuple(call.module, call.name, occurrence, parent);
    std::vector<size_t>& siblings = all_.sites[parent].children;
    const auto before = std::ranges::find(siblings, previous);
    const bool comes_last = is_later_stage_ || parent == 0;
    siblings.insert(before != siblings.end() ? before + 1
                    : comes_last             ? siblings.end()
                                             : siblings.begin(),
                    known->second);
    return known->second;
  }

  size_t add_module(CallId id, size_t parent, size_t previous) {
    const Call& call = step_.calls[id];
    const size_t site = site_of(call, parent, previous);
    places_[id] = {*pass_, site, false};
    if (is_later_stage_) forget_results(all_.sites[site]);
    Selected subset;
    for (const Slot* input : tensors_in(call.inputs)) {
      const Value& value = step_.values[input->value];
      if (!is_inexact(value.dtype) && value.summary && !is_ids(input->value))
        all_.sites[site].takes_positions = true;
      if (!has_token_rows(value)) continue;
      if (subset.count == 0)
        places_[id].is_first_to_take_input = taken_.insert(value.rows->data).second;
      add_rows(id, kInput, value, subset);
    }
    float gain = least_gain_;
    size_t child = 0;
    for (CallId inner = id + 1; inner < ends_[id]; inner = ends_[inner]) {
      const Call& work = step_.calls[inner];
      gain = std::max(gain, gains_[inner]);
      if (work.is_operation() && !work.has(kView)) add_choices(id, work);
      if (work.kind != CallKind::kModule || work.phase != Phase::kForward) continue;
      child = add_module(inner, site, child);
      all_.sites[child].gain_before = std::max(all_.sites[child].gain_before, gain);
    }
    all_.sites[site].gain_at_end = std::max(all_.sites[site].gain_at_end, gain);
    if (least_gain_ > 0) add_choices(id, call);
    for (const Slot* output : tensors_in(call.outputs)) {
      if (has_token_rows(step_.values[output->value]))
        add_rows(id, kOutput, step_.values[output->value], subset);
    }
    return site;
  }

  // Of a module that the stages of a pipeline share, only the last stage returns the result.
  void forget_results(Site& site) const {
    for (Boundary& boundary : site.boundaries) {
      if (boundary.kind == kOutput || boundary.kind == kOutputGradient)
        std::erase_if(boundary.tensors, [&](const Tensor& one) { return one.pass == *pass_; });
    }
    std::erase_if(site.boundaries, [](const Boundary& one) { return one.tensors.empty(); });
  }

  [[nodiscard]] bool is_ids(ValueId id) const {
    const Summary& summary = *step_.values[id].summary;
    const std::vector<int64_t>& ids = all_.passes[*pass_].inputs.ids;
    return summary.count == std::ssize(ids) &&
           summary.max == static_cast<double>(std::ranges::max(ids));
  }

  // `given` is the module's last tensor before it.
  void add_rows(CallId id, Boundary::Kind kind, const Value& value, Selected& given) {
    if (!is_quantised(value.dtype))
      all_.roundoff = std::max(all_.roundoff, info(value.dtype).roundoff);
    Tensor tensor{*pass_, step_.rank, id, axes_of(value.shape()), value.rows->data};
    const int64_t count = value.rows->count;
    const bool is_whole = count == all_.passes[*pass_].inputs.count();
    // A result has the tokens of the input that has as many rows.
    const Selected& like =
        given.tensor.subset != nullptr && given.count == count ? given : last_selected_;
    const bool inherits = like.tensor.subset != nullptr && like.tensor.pass == *pass_ &&
                          like.count == count &&
                          (!is_whole || &like == &given || like.tensor.rows == tensor.rows);
    if (!find_source(value, kind == kInput, tensor) && inherits)
      std::tie(tensor.axes, tensor.subset) = std::pair(like.tensor.axes, like.tensor.subset);
    given = {tensor, count};
    if (tensor.subset != nullptr) {
      last_selected_ = given;
    } else if (is_whole) {
      // Experts that take all tokens come between a tensor and the next expert's rows of it.
      constexpr size_t kMostSources = 8;
      std::list<Source>& sources = whole_tensors_[value.rows->cut.width];
      sources.remove_if([&](const Source& one) { return one.first.rows == tensor.rows; });
      sources.emplace_front(tensor, RowFinder(value.rows));
      if (sources.size() > kMostSources) sources.pop_back();
    }
    add(places_[id].site, kind, value.rows->cut.width, tensor);
  }

  // Looks for the tensor's rows in the latest ones that had all tokens.
  bool find_source(const Value& value, bool is_input, Tensor& tensor) {
    constexpr int64_t kSmallBatch = 512;
    const int64_t tokens = all_.passes[*pass_].inputs.count();
    // As many rows as tokens may still be a selection, filled up with repeats.
    const bool may_select = is_input && (tokens <= kSmallBatch ||
                                         step_.op(value.producer).kind == OperatorKind::kSelect);
    if (value.rows->count >= tokens && !may_select) return false;
    std::list<Source>& sources = whole_tensors_[value.rows->cut.width];
    for (auto source = sources.begin();
         source != sources.end() && source->first.rows != tensor.rows; ++source) {
      std::optional<RowSubset> found = source->second.find(value.rows);
      if (found && std::ssize(*found) < tokens) {
        tensor.axes = source->first.axes;
        tensor.subset = &all_.subsets.emplace_back(std::move(*found));
        sources.splice(sources.begin(), sources, source);
        return true;
      }
      if (value.rows->count >= tokens) break;
    }
    return false;
  }

  void add_choices(CallId module, const Call& call) {
    if (call.inputs.empty() || !is_inexact(step_.values[call.inputs[0].value].dtype)) return;
    const int64_t tokens = all_.passes[*pass_].inputs.count();
    for (const Slot* output : tensors_in(call.outputs)) {
      Dims shape = step_.values[output->value].shape();
      if (is_inexact(step_.values[output->value].dtype) || shape.empty()) continue;
      std::vector<int64_t> indices = integers_in(step_, output->value);
      if (element_count(shape) == tokens && (shape.size() == 1 || shape.back() != 1))
        shape.push_back(1);
      if (shape.size() == 1) shape = {1, shape[0]};
      const int64_t width = shape.back();
      if (indices.empty() || shape.size() > 3 || std::ssize(indices) != tokens * width) continue;
      RowSketches& rows = all_.choices.emplace_back(RowCut{width}, tokens);
      for (size_t row = 0; row < static_cast<size_t>(tokens); ++row) {
        const std::span chosen(&indices[row * static_cast<size_t>(width)],
                               static_cast<size_t>(width));
        rows.numbers[row * (1 + kRowBuckets) + 2] = hash_of(chosen);
        std::ranges::sort(chosen);
        rows.numbers[row * (1 + kRowBuckets) + 1] = hash_of(chosen);
      }
      add(places_[module].site, kChoice, width,
          {*pass_, step_.rank, module, axes_of(shape), rows.view().data});
    }
  }

  static float hash_of(std::span<const int64_t> indices) {
    Fingerprint hash;
    for (const int64_t index : indices) hash.add(static_cast<uint64_t>(index));
    return static_cast<float>(hash.value() >> 40);
  }

  // A tensor's gradient is the sum over all modules that take it, so only the first has it.
  void add_gradient(const Call& call, const Slot& slot) {
    const CallPlace& place = places_[call.forward];
    const Value& value = step_.values[slot.value];
    const bool is_of_output = slot.name == "out" || slot.name.starts_with("out.");
    const Boundary::Kind kind = is_of_output ? kOutputGradient : kInputGradient;
    if (place.site == 0 || !has_token_rows(value) ||
        (!is_of_output && !place.is_first_to_take_input) ||
        !differentiated_.emplace(call.forward, kind).second)
      return;
    all_.has_gradients = true;
    add(place.site, kind, value.rows->cut.width,
        {place.pass, step_.rank, call.forward, axes_of(value.shape()), value.rows->data});
  }

  void add(size_t site, Boundary::Kind kind, int64_t width, const Tensor& tensor) {
    int number = 0;
    for (Boundary& boundary : all_.sites[site].boundaries) {
      if (boundary.kind != kind || boundary.width != width) continue;
      const Tensor& last = boundary.tensors.back();
      if (last.pass != tensor.pass || last.rank != tensor.rank)
        return boundary.tensors.push_back(tensor);
      ++number;
    }
    all_.sites[site].boundaries.push_back({kind, width, number, {tensor}});
  }

  const Graph& step_;
  const std::vector<CallId> ends_;
  const std::vector<float> gains_;
  const float least_gain_;  // Any module may mix tokens if its operators were not recorded.
  int& weights_;
  StageResults& stages_;
  Passes& all_;
  std::vector<CallPlace> places_;
  std::set<std::pair<CallId, Boundary::Kind>> differentiated_;
  // Of the current pass.
  std::optional<uint32_t> pass_;
  std::unordered_map<std::string_view, int> occurrences_;
  std::map<int64_t, std::list<Source>> whole_tensors_;  // By width, the latest first.
  std::unordered_set<const std::byte*> taken_;
  Selected last_selected_;
  size_t previous_ = 0;
  bool is_later_stage_ = false;
};

// Changes to the weights that no optimizer shows count too.
void note_weights(const Step& step, uint64_t& digest, int& changes, bool were_updated,
                  Passes& all) {
  Passes::Weights weights;
  uint64_t sum = 0;
  for (const Call& call : step.calls) {
    if (call.kind != CallKind::kParameter || call.phase != Phase::kForward || call.outputs.empty())
      continue;
    const Value& value = step.values[call.outputs[0].value];
    sum += value.summary ? value.summary->digest : 0;
    add_weight(call, value, weights);
  }
  if (sum == 0) return;
  if (digest != 0 && digest != sum && !were_updated) ++changes;
  digest = sum;
  all.weights[changes].merge(weights);
}

// Of a module that several stages share, the first takes the input.
void sort_tensors(Boundary& boundary) {
  std::vector<Tensor>& tensors = boundary.tensors;
  std::ranges::stable_sort(tensors, {}, &Tensor::pass);
  tensors.erase(std::ranges::unique(tensors, {}, &Tensor::pass).begin(), tensors.end());
}

}  // namespace

Passes read_passes(const Run& run, const NumberSet& steps, const NumberSet& ranks,
                   const std::shared_ptr<const Operators>& operators) {
  Passes all;
  StageResults stages;
  for (const auto& [rank, trace] : run.traces()) {
    if (!ranks.contains(rank)) continue;
    all.roundoff = std::max(all.roundoff, KernelPrecision::of(trace).matmul);
    all.world_size = trace.process().world_size;
    uint64_t digest = 0;
    int changes = 0;
    int changes_before = 0;
    for (const int64_t number : trace.steps()) {
      if (!steps.contains(number)) continue;
      const Graph step(trace.load(number), operators);
      all.has_unfinished_step = all.has_unfinished_step || !step.finished;
      note_weights(step, digest, changes, changes != changes_before, all);
      changes_before = changes;
      StepReader(step, trace.fact("level") != "module", changes, stages, all).read();
      trace.release_pages();
    }
  }
  for (Site& site : all.sites) std::ranges::for_each(site.boundaries, sort_tensors);
  return all;
}

}  // namespace numprobe
