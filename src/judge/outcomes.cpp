#include "judge/outcomes.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <unordered_set>

#include "result/finding.h"
#include "trace/compiled.h"
#include "trace/following.h"

namespace numprobe {
namespace {

class OutcomeFinder {
 public:
  OutcomeFinder(const Graph& step, const DataFlow& flow, bool by_operators)
      : step_(step),
        flow_(flow),
        by_operators_(by_operators),
        in_module_(step.calls.size()),
        first_in_memory_(step.values.size()) {}

  std::vector<Outcome> find() && {
    for (ValueId id = 1; id < step_.values.size(); ++id) follow_memory(id);
    for (CallId id = 1; id < step_.call_end(); ++id) {
      const Call& parent = step_.calls[step_.calls[id].parent];
      in_module_[id] = in_module_[step_.calls[id].parent] ||
                       (parent.kind == CallKind::kModule && !parent.has(kOutline));
      add_call(id);
    }
    for (const auto& [name, id] : last_gradients_) add_all(kGradient, id, step_.calls[id].outputs);
    for (const auto& [first, last] : last_writes_) add_write(first, last);
    for (const auto& [name, outcome] : final_state_) outcomes_.push_back(outcome);
    add_last_results();
    std::ranges::stable_sort(outcomes_, {}, &Outcome::call);
    return std::move(outcomes_);
  }

 private:
  using enum Outcome::Kind;
  using Name = std::pair<std::string_view, std::string_view>;  // Of a module, and within it.

  // An operator that writes into an argument returns it under that argument's name.
  void follow_memory(ValueId id) {
    const Value& value = step_.values[id];
    const Call& producer = step_.calls[value.producer];
    ValueId before = value.base != 0          ? value.base
                     : value.parents->empty() ? 0
                                              : value.parents->back();
    if (value.producer != 0 && producer.is_operation() && producer.has(kView)) {
      before = flow_.sources(id).empty() ? 0 : flow_.sources(id)[0];
    } else if (value.producer != 0 &&
               (producer.is_operation() || producer.name == kCompiledRegion)) {
      const Slot& result = result_slot(step_, id);
      const Slot* written = find_slot(producer.inputs, result.name, result.index);
      before = written != nullptr && result.name != "out" ? written->value : 0;
      if (before != 0 && step_.enclosing(value.producer, CallKind::kOptimizer) == 0)
        last_writes_[first_in_memory_[before]] = id;
    }
    if (step_.replacement_of(id) != 0) before = step_.own_value(id);
    first_in_memory_[id] = before != 0 ? first_in_memory_[before] : id;
  }

  void add_all(Outcome::Kind kind, CallId id, const std::vector<Slot>& slots,
               std::string_view prefix = "") {
    for (const Slot& slot : slots) {
      if (!slot.name.starts_with(prefix)) continue;
      const CallId replacement = kind == kInitialState ? step_.replacement_of(slot.value) : 0;
      outcomes_.push_back(
          {kind, id, replacement != 0 ? step_.calls[replacement].inputs.data() : &slot});
    }
  }

  void add_call(CallId id) {
    const Call& call = step_.calls[id];
    const Name name(call.module, call.name);
    if (call.kind == CallKind::kModule) {
      if (call.phase == Phase::kForward && !call.has(kRecomputed) && !in_module_[id])
        add_all(kOutput, id, call.outputs);
    } else if (call.kind == CallKind::kBackward && step_.enclosing(id, CallKind::kNode) == 0) {
      add_all(kLoss, id, call.inputs, "tensors");
      if (!in_module_[id]) add_all(kGradient, id, call.outputs);
    } else if (is_replacement(call)) {
      if (call.name != kFollowedState && !call.inputs.empty())
        outcomes_.push_back({kReplaced, id, call.inputs.data()});
    } else if (call.kind == CallKind::kSaved) {
      add_all(kSaved, id, call.outputs);
    } else if (call.kind == CallKind::kGradient) {
      last_gradients_[name] = id;
    } else if (call.kind == CallKind::kUpdate) {
      add_all(kInitialState, id, call.inputs, "state");
      add_all(kUpdate, id, call.outputs);
    } else if (is_initial_state(call)) {
      initial_state_.emplace(name, id);
      if (call.kind == CallKind::kBuffer) add_all(kInitialState, id, call.outputs);
    } else if (call.is_state() && !call.outputs.empty() && initial_state_.contains(name)) {
      final_state_[name] = {kFinalState, id, call.outputs.data(), initial_state_[name]};
    }
  }

  void add_write(ValueId first, ValueId last) {
    Outcome outcome{kWrite, step_.values[last].producer, &result_slot(step_, last),
                    flow_.state_of(first)};
    if (outcome.state != 0 && step_.values[first].shape() == step_.values[last].shape()) {
      const Call& state = step_.calls[outcome.state];
      outcome.kind = kFinalState;
      // What a step writes before it first uses a model is that model's initial state.
      if (is_initial_state(state) && outcome.call > outcome.state)
        final_state_.try_emplace({state.module, state.name}, outcome);
    } else if (step_.values[first].origin == Origin::kExternal || outcome.state != 0) {
      outcomes_.push_back(outcome);
    }
  }

  // The value that `id` is a mere view or copy of.
  [[nodiscard]] ValueId computed_value(ValueId id) const {
    while (!flow_.sources(id).empty()) {
      const CallId producer = step_.values[id].producer;
      const bool is_whole_view = step_.values[id].base != 0;
      if (!is_whole_view && !step_.op(producer).has(kTransfer)) break;
      id = is_whole_view ? step_.values[id].base : flow_.sources(id).back();
    }
    return id;
  }

  void add_last_results() {
    std::unordered_set<ValueId> listed;
    for (const Outcome& outcome : outcomes_) listed.insert(computed_value(outcome.value()));
    const auto add = [&](ValueId value) {
      const ValueId id = computed_value(value);
      const CallId producer = step_.values[id].producer;
      if (producer != 0 && listed.insert(id).second)
        outcomes_.push_back({kLastResult, producer, &result_slot(step_, id)});
    };
    for (CallId id = 1; id < step_.call_end(); ++id) {
      const Call& call = step_.calls[id];
      const bool computes = call.is_operation() || call.kind == CallKind::kRegion;
      const bool is_inner = in_module_[id] && !(by_operators_ && is_compiled_region(step_, id));
      if (!computes || is_inner || call.phase == Phase::kBackward || call.has(kAllocates) ||
          call.has(kRecomputed) || is_inside_optimizer(step_, id))
        continue;
      if (step_.op(id).has(kReadsToHost) && !call.inputs.empty()) {
        add(call.inputs[0].value);
        outcomes_.push_back({kRead, id, call.inputs.data()});
      }
      // Where one result is used, the others serve the backward or nobody.
      const bool is_used = std::ranges::any_of(call.outputs, [&](const Slot& output) {
        return output.value != 0 && !flow_.products(output.value).empty();
      });
      if (is_used && call.is_operation() && !step_.op(id).has(kListwise)) continue;
      for (const Slot* output : tensors_in(call.outputs)) {
        // A view of what the step did not compute only makes room, or fetches the next batch.
        const Origin memory = step_.values[first_in_memory_[output->value]].origin;
        if (call.has(kView) &&
            (memory != Origin::kResult || step_.statistics_of(output->value) == nullptr))
          continue;
        if (step_.values[output->value].producer == id &&
            (call.kind == CallKind::kRegion || flow_.products(output->value).empty()) &&
            !is_scratch(step_, output->value) && output->name != kSavedForBackward)
          add(output->value);
      }
    }
  }

  const Graph& step_;
  const DataFlow& flow_;
  bool by_operators_;
  std::vector<bool> in_module_;           // By call: whether a recorded module encloses it.
  std::vector<ValueId> first_in_memory_;  // By value: the first that its memory held.
  std::map<ValueId, ValueId> last_writes_;
  std::map<Name, CallId> last_gradients_;
  std::map<Name, CallId> initial_state_;
  std::map<Name, Outcome> final_state_;
  std::vector<Outcome> outcomes_;
};

}  // namespace

std::vector<Outcome> outcomes_of(const Graph& step, const DataFlow& flow, bool by_operators) {
  return OutcomeFinder(step, flow, by_operators).find();
}

std::string describe_replaced(const Graph& step, CallId id) {
  const Call& call = step.calls[id];
  const std::string_view label = call.inputs.at(0).name;
  const std::string part = label == "out" ? "" : fmt::format(" ({})", label);
  const auto named = [](std::string_view path) { return path.empty() ? "the model" : path; };
  if (call.name == kFollowedResult)
    return fmt::format("the output of {}{}", named(call.module), part);
  if (call.forward != 0)
    return fmt::format("the gradient of the output of {}{}", named(call.module), part);
  if (call.name == kFollowedGradient)
    return fmt::format("the gradient of {}{}{}", call.module, call.module.empty() ? "" : ".",
                       label);
  while (id + 1 < step.call_end() && is_replacement(step.calls[id])) ++id;
  return fmt::format("argument {} of {}", label, named(step.calls[id].module));
}

std::string describe(const Graph& step, const Outcome& outcome) {
  using enum Outcome::Kind;
  const Call& call = step.calls[outcome.call];
  const std::string label = slot_label(*outcome.slot);
  const std::string part = call.outputs.size() > 1 ? fmt::format(" ({})", label) : "";
  const std::string line = place_of(step, outcome.call).source.brief();
  const std::string maker = fmt::format("{}{}{}", call.name, line.empty() ? "" : " at ", line);
  const std::string_view state = std::string_view(label).substr(label.find('.') + 1);
  switch (outcome.kind) {
    case kOutput:
      return fmt::format("the output of {}{}", call.name, part);
    case kLoss:
      return "the loss";
    case kSaved:
      return fmt::format("the {}saved value '{}'{}",
                         call.phase == Phase::kBackward ? "gradient of the " : "", call.name, part);
    case kGradient:
      return call.kind == CallKind::kGradient
                 ? "the gradient of " + qualified_name(call)
                 : fmt::format("the result of the backward pass{}", part);
    case kInitialState:
    case kUpdate:
      if (call.is_state()) return "the buffer " + qualified_name(call);
      return label == "param"
                 ? "the updated " + qualified_name(call)
                 : fmt::format("the optimizer's {} for {}", state, qualified_name(call));
    case kFinalState:
      return fmt::format("{} at the end of the step", qualified_name(step.calls[outcome.state]));
    case kRead:
      return line.empty() ? "a number that is read" : "the number that is read at " + line;
    case kReplaced:
      return describe_replaced(step, outcome.call);
    case kWrite:
      return "the tensor written by " + maker;
    default:
      return "the result of " + maker;
  }
}

bool is_inside_optimizer(const Step& step, CallId call) {
  return step.calls[call].phase == Phase::kOptimizer && step.calls[call].is_operation() &&
         step.enclosing(call, CallKind::kOptimizer) != 0;
}

}  // namespace numprobe
