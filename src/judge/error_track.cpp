#include "judge/error_track.h"

#include <algorithm>
#include <cmath>

#include "graph/synonyms.h"
#include "graph/tolerances.h"
#include "judge/outcomes.h"

namespace numprobe {
namespace {

double relative(double error, const Magnitude& size) {
  if (error == 0) return 0;
  return size.norm > 0 ? error / size.norm : kUnbounded;
}

}  // namespace

DType coarsest_type(const Graph& step, const Call& call) {
  DType coarsest = DType::kOpaque;
  for (const auto* slots : {&call.inputs, &call.outputs}) {
    for (const Slot& slot : *slots) coarsest = coarser(coarsest, step.values[slot.value].dtype);
  }
  return coarsest;
}

ErrorTrack::ErrorTrack(const Graph& own, RunContext run, KernelPrecision kernels)
    : step(own), flow(own), run_(run), kernels_(kernels), collective_keys_(collective_keys(own)) {
  for (const Call& call : step.calls) {
    if (!is_initial_state(call) || call.outputs.empty()) continue;
    for (const std::string_view path : paths_around(call.module))
      weights_below_[path].push_back(call.outputs[0].value);
  }
  for (ValueId id = 1; id < step.values.size(); ++id) {
    Magnitude guess = Magnitude::of(step, id);
    if (guess.is_known || flow.sources(id).empty()) continue;
    for (const ValueId source : flow.sources(id)) {
      guess.norm = std::max(guess.norm, size(source).rms() * std::sqrt(guess.count));
      guess.peak = std::max(guess.peak, size(source).peak);
    }
    guessed_sizes_.emplace(id, guess);
  }
  find_roundoffs();
}

Magnitude ErrorTrack::size(ValueId value) const {
  if (value == 0) return {};
  const Magnitude own = Magnitude::of(step, value);
  const auto guess = own.is_known ? guessed_sizes_.end() : guessed_sizes_.find(value);
  return guess == guessed_sizes_.end() ? own : guess->second;
}

// Its weights tell which kernels a module may have run.
double ErrorTrack::roundoff_inside(std::string_view module) const {
  double roundoff = kernels_.matmul;
  const auto below = weights_below_.find(module);
  if (below == weights_below_.end() ||
      roundoff >= std::max(kernels_.convolution, kernels_.recurrent))
    return roundoff;
  for (const ValueId weight : below->second) {
    if (step.values[weight].shape().size() > 2) roundoff = std::max(roundoff, kernels_.convolution);
    if (step.calls[flow.state_of(weight)].name.starts_with("weight_hh"))
      roundoff = std::max(roundoff, kernels_.recurrent);
  }
  return roundoff;
}

void ErrorTrack::find_roundoffs() {
  double unseen = kernels_.matmul;
  roundoffs_.resize(step.values.size());
  for (ValueId id = 1; id < step.values.size(); ++id) {
    const CallId producer = step.values[id].producer;
    double roundoff =
        std::max(is_quantised(step.values[id].dtype) ? 0 : info(step.values[id].dtype).roundoff,
                 is_unseen(step, id) ? roundoff_inside(step.calls[producer].module)
                                     : kernels_.roundoff_in(step.op(producer)));
    for (const ValueId source : flow.sources(id))
      roundoff = std::max<double>(roundoff, roundoffs_[source]);
    unseen = std::max(unseen, roundoff);
    roundoffs_[id] = static_cast<float>(is_unseen(step, id) ? unseen : roundoff);
  }
}

template <typename Choose>
void ErrorTrack::sweep(std::vector<double>& errors, bool with_peers, const Choose& choose) const {
  // The relative error of the latest activations, for work whose inputs were not seen.
  double ambient = 0;
  // The same of unseen work that has no measure. It holds only until the next value that is no
  // such guess, or else the guesses of a deep model would multiply from layer to layer.
  double guessed = 0;
  errors.assign(step.values.size(), 0);
  for (ValueId id = 1; id < step.values.size(); ++id) {
    const CallId collective = with_peers ? flow.collective_of(id) : 0;
    const double predicted = collective != 0 ? collective_error(collective, id)
                                             : predict(id, errors, std::max(ambient, guessed));
    errors[id] = choose(id, predicted);
    const bool is_activation = is_inexact(step.values[id].dtype) && flow.state_of(id) == 0;
    if (step.replacement_of(id) != 0) ambient = guessed = 0;
    if (!is_activation || !(size(id).norm > 0)) continue;
    const double level = std::min(relative(errors[id], size(id)), 1.0);
    if (!is_unseen(step, id) || errors[id] != predicted) {
      ambient = std::max(ambient * kTolerances.propagation.fading, level);
      guessed = 0;
    } else if (!step.has_inferred_edges || step.values[id].origin != Origin::kUnseen) {
      // Where edges are inferred, so much is unseen that a guess must not feed the next one.
      guessed = std::max(guessed * kTolerances.propagation.fading, level);
    }
  }
}

void ErrorTrack::propagate_errors(const std::vector<double>& measured) {
  predicted_.assign(step.values.size(), 0);
  sweep(errors_, run_.collectives->is_complete, [&](ValueId id, double predicted) {
    predicted_[id] = predicted;
    return measured[id] >= 0 ? measured[id] : predicted;
  });
}

std::vector<bool> ErrorTrack::find_wrong(const std::vector<double>& measured) const {
  std::vector<bool> wrong(step.values.size());
  std::vector<double> healthy;
  // What the other ranks were measured to send includes their faults.
  sweep(healthy, false, [&](ValueId id, double predicted) {
    // A choice that was made from wrong numbers has not flipped on a tie.
    if (!is_inexact(step.values[id].dtype) &&
        std::ranges::any_of(flow.sources(id), [&](ValueId source) { return wrong[source]; }))
      predicted = 0;
    wrong[id] = measured[id] > kTolerances.unpaired.margin *
                                   (predicted + rounding_error(size(id), step.values[id].dtype));
    return measured[id] >= 0 && !wrong[id] ? measured[id] : predicted;
  });
  return wrong;
}

OperatorResult ErrorTrack::describe(CallId id, const Slot& output) const {
  const Call& call = step.calls[id];
  OperatorResult result{step,
                        call,
                        step.op(id),
                        output,
                        size(output.value),
                        {},
                        step.values[output.value].dtype,
                        step.values[output.value].dtype,
                        kernels_};
  for (const Slot* input : inputs_for(step, call, output)) {
    const Value& value = step.values[input->value];
    result.inputs.push_back({common_argument(input->name), &value, size(input->value), 0});
    result.coarsest = coarser(result.coarsest, value.dtype);
  }
  return result;
}

double ErrorTrack::predict(ValueId id, const std::vector<double>& errors, double ambient) const {
  const Value& value = step.values[id];
  if (value.origin == Origin::kUninitialized || is_scratch(step, id)) return 0;
  if (step.replacement_of(id) != 0) return rounding_error(size(id), value.dtype);
  if (is_unseen(step, id)) return predict_unseen(id, errors, ambient);
  if (value.producer == 0) {
    return flow.sources(id).empty() ? carried(id).value_or(0) : predict_assembled(id, errors);
  }

  OperatorResult result = describe(value.producer, result_slot(step, id));
  const std::span<const ValueId> sources = flow.sources(id);
  if (result.op.has(kTransfer) && is_quantised(result.coarsest) && !sources.empty())
    return errors[sources.back()];
  for (size_t i = 0; i < sources.size(); ++i) result.inputs[i].error = errors[sources[i]];
  return allowance_for(result).typical;
}

double ErrorTrack::predict_assembled(ValueId id, const std::vector<double>& errors) const {
  Magnitude parts;
  double error = 0;
  for (const ValueId source : flow.sources(id)) {
    error = std::hypot(error, errors[source]);
    parts.norm = std::hypot(parts.norm, size(source).norm);
    parts.count += size(source).count;
  }
  if (error == 0 || !std::isfinite(error) || parts.count == 0) return error;
  const double share = std::sqrt(size(id).count / parts.count);
  const double in_proportion = parts.norm > 0 ? error * size(id).norm / parts.norm : error;
  return std::max(error * share, std::min(in_proportion, error));
}

// For the result of a module or a compiled region whose operators were not recorded.
double ErrorTrack::predict_unseen(ValueId id, const std::vector<double>& errors,
                                  double ambient) const {
  const Value& value = step.values[id];
  const Call& producer = step.calls[value.producer];
  std::vector<ValueId> sources(flow.sources(id).begin(), flow.sources(id).end());
  if (producer.kind == CallKind::kModule) {
    for (const Slot* input : tensors_in(step.calls[producer.forward].inputs))
      sources.push_back(input->value);
    auto below = weights_below_.find(producer.module);
    // Numbers made from indices alone come from a table, whose name a tied module may hold.
    const bool takes_indices = std::ranges::none_of(
        sources, [&](ValueId source) { return is_inexact(step.values[source].dtype); });
    if (below == weights_below_.end() && takes_indices) below = weights_below_.find("");
    if (below != weights_below_.end()) {
      sources.insert(sources.end(), below->second.begin(), below->second.end());
    }
  }
  Magnitude inputs;
  double input_error = 0;
  double added = 0;
  for (const ValueId source : sources) {
    const bool is_state = flow.state_of(source) != 0;
    if (!is_inexact(step.values[source].dtype)) {
      if (errors[source] > 0 && !is_state) return kUnbounded;
    } else if (is_state) {
      // Weights count together: a bias near zero is relatively far off, and matters little.
      input_error = std::hypot(input_error, errors[source]);
      inputs.norm = std::hypot(inputs.norm, size(source).norm);
      if (common_argument(step.calls[flow.state_of(source)].name) == "bias" &&
          producer.phase == Phase::kForward) {
        added = std::max(added, errors[source] * std::sqrt(size(id).count / size(source).count));
      }
    } else if (size(source).norm > 0) {
      ambient = std::max(ambient, relative(errors[source], size(source)));
    }
  }
  if (!is_inexact(value.dtype)) return ambient > 0 ? kUnbounded : 0;
  const DType coarsest = coarser(value.dtype, coarsest_type(step, producer));
  const double carried_over = std::hypot(ambient, relative(input_error, inputs));
  // A gradient with zeros went through a kink, where elements near it change sides.
  const Summary* summary = step.statistics_of(id);
  if (producer.phase == Phase::kBackward && summary != nullptr && summary->zeros > 0 &&
      ambient > 0) {
    added +=
        std::max(std::sqrt(ambient) * size(id).norm, size(id).peak) / kTolerances.unpaired.margin;
  }
  const double kernels = roundoff_inside(producer.module);
  return added + kTolerances.amplification.unseen * ((carried_over + kernels) * size(id).norm +
                                                     rounding_error(size(id), coarsest));
}

double ErrorTrack::collective_error(CallId call, ValueId output) const {
  const CollectiveKey& key = collective_keys_.at(call);
  const auto found = run_.collectives->fed.find(key);
  if (found == run_.collectives->fed.end()) return kUnbounded;
  const CollectiveErrors::Fed& fed = found->second;
  const Magnitude own = size(output);
  const DType dtype = step.values[output].dtype;
  if (key.second < 0) return own.is_known ? fed.relative * own.norm : kUnbounded;
  if (fed.ranks < std::ssize(key.first)) return kUnbounded;
  return fed.error + rounding_error({own.count, std::max(fed.norm, own.norm)}, dtype);
}

void ErrorTrack::feed(CollectiveErrors& collectives) const {
  for (const auto& [id, key] : collective_keys_) {
    CollectiveErrors::Fed& fed = collectives.fed[key];
    ++fed.ranks;
    for (const Slot* input : tensors_in(step.calls[id].inputs)) {
      fed.relative = std::max(fed.relative, relative(errors_[input->value], size(input->value)));
      fed.error += errors_[input->value];
      fed.norm += size(input->value).norm;
    }
  }
}

std::optional<double> ErrorTrack::carried(ValueId value) const {
  const Summary* summary = step.statistics_of(value);
  if (summary == nullptr || run_.carried == nullptr) return std::nullopt;
  const auto found = run_.carried->find(summary->digest);
  if (found == run_.carried->end()) return std::nullopt;
  return found->second;
}

CarriedErrors ErrorTrack::carry() const {
  CarriedErrors carried;
  for (ValueId id = 1; id < step.values.size(); ++id) {
    if (const Summary* summary = step.values[id].summary.get()) {
      double& error = carried[summary->digest];
      error = std::max(error, errors_[id]);
    }
  }
  return carried;
}

}  // namespace numprobe
