#include "judge/location.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "graph/recomputation.h"
#include "graph/tolerances.h"
#include "result/finding.h"

namespace numprobe {
namespace {

ValueId first_result(const Graph& step, CallId id) {
  return step.calls[id].outputs.empty() ? 0 : step.calls[id].outputs[0].value;
}

int64_t count_of(const Graph& step, ValueId value) {
  return value == 0 ? 0 : element_count(step.values[value].shape());
}

// Whether it broadcasts or pads to a size that nothing in the other run's work has.
bool grows_alone(const Graph& step, CallId id, const std::unordered_set<int64_t>& other_counts) {
  const int64_t count = count_of(step, first_result(step, id));
  const std::vector<const Slot*> inputs = tensors_in(step.calls[id].inputs);
  return !other_counts.empty() && !other_counts.contains(count) && !inputs.empty() &&
         step.op(id).kind != OperatorKind::kContraction &&
         std::ranges::all_of(
             inputs, [&](const Slot* input) { return count_of(step, input->value) < count; });
}

std::string range_of_lines(const Graph& step, std::span<const CallId> work) {
  const Frame* first = step.source_of(work.front());
  if (first == nullptr) return "";
  uint32_t lowest = first->line;
  uint32_t highest = first->line;
  for (const CallId id : work) {
    const Frame* frame = step.source_of(id);
    if (frame == nullptr || frame->file != first->file || frame->function != first->function)
      continue;
    lowest = std::min(lowest, frame->line);
    highest = std::max(highest, frame->line);
  }
  if (lowest == highest) return "";
  return fmt::format(" The fault may be anywhere in {}-{}.",
                     Source{std::string(first->file), lowest, ""}.brief(), highest);
}

// Whether the golden run has values of this size in the call's module, and none like this one.
bool is_unlike_golden(const StepDiff& diff, const Call& call, ValueId value) {
  const Graph& golden = diff.sides.golden;
  const double limit = kTolerances.unpaired.margin * kTolerances.unpaired.margin;
  bool has_candidate = false;
  for (const Call& other : golden.calls) {
    if (other.phase != call.phase || !other.is_operation() ||
        diff.pairing.names.to_target(other.module) != call.module)
      continue;
    for (const Slot* output : tensors_in(other.outputs)) {
      if (count_of(golden, output->value) != count_of(diff.sides.target, value)) continue;
      // The norm is the same in any layout.
      const double distance =
          std::abs(diff.golden.size(output->value).norm - diff.target.size(value).norm);
      if (!(distance > limit * (diff.target.error(value) + diff.golden.error(output->value))))
        return false;
      has_candidate = true;
    }
  }
  return has_candidate;
}

// Gradients cross from module to module unmeasured. The last call of the first module that hands on
// a wrong one, and else the last of all.
CallId end_of_faulty_part(const StepDiff& diff, const std::vector<CallId>& work) {
  const Graph& step = diff.sides.target;
  for (size_t i = 0; i + 1 < work.size(); ++i) {
    const Call& call = step.calls[work[i]];
    if (call.phase != Phase::kBackward || call.module == step.calls[work[i + 1]].module) continue;
    for (const Slot* output : tensors_in(call.outputs)) {
      if (!is_scratch(step, output->value) && is_unlike_golden(diff, call, output->value))
        return work[i];
    }
  }
  return work.back();
}

// One run's view of the other's backward: which of its forward calls only it differentiates.
class LostGradient {
 public:
  LostGradient(const StepDiff& diff, bool in_golden)
      : diff_(diff),
        in_golden_(in_golden),
        own_(in_golden ? diff.golden : diff.target),
        other_(in_golden ? diff.target : diff.golden) {}

  // `work` is the backward work that only this run does; all of it counts if that is empty.
  Location find(const std::vector<CallId>& work) {
    const std::vector<CallId> lacking = undifferentiated();
    std::unordered_set<CallId> forwards;
    for (const CallId id : work) forwards.insert(forward_of(own_.step, id));
    if (work.empty()) forwards.insert(lacking.begin(), lacking.end());
    const std::string_view other = in_golden_ ? "target" : "golden run";
    for (CallId id = other_.step.call_end(); id-- > 1;) {
      if (is_own_stop(id) && touches(other_.step.calls[id].inputs[0].value, forwards))
        return {id, !in_golden_,
                fmt::format(" In the {} the gradient stops at this {}.", other,
                            other_.step.calls[id].name),
                true};
    }
    // What follows the stop has no backward either, up to the next call that takes a parameter.
    CallId last = 0;
    for (const CallId id : lacking) {
      if (!forwards.contains(id) && last == 0) continue;
      last = id;
      if (other_.step.calls[partner(id)].has(kTracked) || takes_parameter(id)) return stop_at(id);
    }
    return last == 0 ? Location{} : stop_at(last);
  }

  // For the backward work that this run does before it has `value`.
  Location find_before(ValueId value) {
    std::vector<CallId> work;
    for (CallId id = 1; id < own_.step.call_end() && (!own_.step.calls[id].is_operation() ||
                                                      first_result(own_.step, id) <= value);
         ++id) {
      if (own_.step.calls[id].phase == Phase::kBackward) work.push_back(id);
    }
    return work.empty() ? Location{} : find(work);
  }

 private:
  [[nodiscard]] bool takes_parameter(CallId id) const {
    return std::ranges::any_of(own_.step.calls[id].inputs, [&](const Slot& input) {
      const CallId state = input.value == 0 ? 0 : own_.flow.state_of(input.value);
      return state != 0 && own_.step.calls[state].kind == CallKind::kParameter;
    });
  }

  [[nodiscard]] Location stop_at(CallId id) const {
    const CallId stopped = partner(id);
    std::string remark = fmt::format(" In the {} the gradient stops here: none reaches this call",
                                     in_golden_ ? "target" : "golden run");
    const CallId use = other_.flow.first_use(first_result(other_.step, stopped));
    if (use != 0 && other_.step.calls[stopped].has(kTracked)) {
      const std::string line = place_of(other_.step, use).source.brief();
      remark += fmt::format(". Its result is detached before {}{}{} uses it",
                            other_.step.calls[use].name, line.empty() ? "" : " at ", line);
    }
    return {in_golden_ ? stopped : id, false, remark + ".", true};
  }

  [[nodiscard]] CallId partner(CallId id) const {
    return (in_golden_ ? diff_.pairing.target_of : diff_.pairing.golden_of)[id];
  }

  // In the order of the backward pass.
  [[nodiscard]] std::vector<CallId> undifferentiated() const {
    const auto differentiated = [](const Graph& step) {
      const std::vector<CallId> originals = originals_of(step);
      std::vector<CallId> forwards;
      for (const Call& call : step.calls) {
        if (call.phase == Phase::kBackward && call.forward != 0)
          forwards.push_back(originals[call.forward]);
      }
      return forwards;
    };
    const std::vector<CallId> theirs = differentiated(other_.step);
    const std::unordered_set<CallId> shared(theirs.begin(), theirs.end());
    std::vector<CallId> lacking = differentiated(own_.step);
    std::erase_if(lacking,
                  [&](CallId id) { return partner(id) == 0 || shared.contains(partner(id)); });
    return lacking;
  }

  [[nodiscard]] bool is_own_stop(CallId id) const {
    const Call& call = other_.step.calls[id];
    const CallId paired = (in_golden_ ? diff_.pairing.golden_of : diff_.pairing.target_of)[id];
    return other_.step.op(id).has(kStopsGradient) && call.phase == Phase::kForward &&
           !call.has(kRecomputed) && paired == 0 && !call.inputs.empty();
  }

  // Whether the other run's value is made or used by one of `forwards`. Views and sums in between
  // have no backward work of their own.
  [[nodiscard]] bool touches(ValueId value, const std::unordered_set<CallId>& forwards) const {
    const Link* link = in_golden_ ? diff_.target_link(value) : diff_.golden_link(value);
    if (link == nullptr) return false;
    for (const bool upstream : {true, false}) {
      std::vector<ValueId> pending{in_golden_ ? link->golden : link->target};
      for (size_t next = 0; next < pending.size() && next < 16; ++next) {
        const CallId producer = own_.step.values[pending[next]].producer;
        if (forwards.contains(producer)) return true;
        const bool passes = own_.step.calls[producer].has(kView) ||
                            own_.step.op(producer).kind == OperatorKind::kSum;
        if (!passes && (upstream || next > 0)) continue;
        const auto neighbours =
            upstream ? own_.flow.sources(pending[next]) : own_.flow.products(pending[next]);
        pending.insert(pending.end(), neighbours.begin(), neighbours.end());
      }
    }
    return false;
  }

  const StepDiff& diff_;
  bool in_golden_;
  const ErrorTrack& own_;
  const ErrorTrack& other_;
};

}  // namespace

Location first_own_work(const StepDiff& diff, const Suspect& suspect) {
  const bool in_golden = suspect.target_work.empty();
  const Graph& step = in_golden ? diff.sides.golden : diff.sides.target;
  std::vector<CallId> work = in_golden ? suspect.golden_work : suspect.target_work;
  if (!suspect.scalars.empty() && work.front() == suspect.call) return {suspect.call, false, ""};
  // Ranks that split the work differently have collectives of their own by right.
  const auto collective = std::ranges::find(work, CallKind::kCollective,
                                            [&](CallId id) { return step.calls[id].kind; });
  if (collective != work.end() && !diff.context.layouts_differ) return {*collective, in_golden, ""};
  const bool is_rewritten = !in_golden && !suspect.golden_work.empty();
  const Call& last = step.calls[is_rewritten ? end_of_faulty_part(diff, work) : work.back()];
  std::erase_if(work, [&](CallId id) {
    return step.calls[id].phase != last.phase ||
           (last.phase != Phase::kOptimizer && step.calls[id].module != last.module);
  });
  std::unordered_set<int64_t> other_counts;
  auto first = work.begin();
  for (const CallId other :
       (in_golden ? suspect.target_work : suspect.golden_work) | std::views::take(256)) {
    const Call& call = diff.sides.golden.calls[other];
    for (const auto* slots : {&call.inputs, &call.outputs}) {
      for (const Slot& slot : *slots) other_counts.insert(count_of(diff.sides.golden, slot.value));
    }
    // What gives a value that the golden work has too is only written differently.
    for (auto own = first; own + 1 < work.end(); ++own) {
      const ValueId value = first_result(step, *own);
      const Measure measure = estimate(diff.sides, first_result(diff.sides.golden, other), value);
      if (measure.is_known() &&
          measure.error() <= kTolerances.unpaired.margin * diff.target.error(value))
        first = own + 1;
    }
  }
  const auto grown = std::find_if(first, work.end(),
                                  [&](CallId id) { return grows_alone(step, id, other_counts); });
  if (grown != work.end()) {
    const Dims& shape = step.values[first_result(step, *grown)].shape();
    const bool is_unique = std::ranges::none_of(diff.sides.golden.values, [&](const Value& value) {
      return value.producer != 0 && value.relation == Relation::kNone && value.shape() == shape;
    });
    return {*grown, in_golden,
            is_unique ? fmt::format(" Only the target computes a tensor of shape {}, here.",
                                    to_string(Scalar(shape)))
                      : range_of_lines(step, {first, work.end()})};
  }
  // A constant is not at fault before something is done with it.
  while (first + 1 < work.end() && tensors_in(step.calls[*first].inputs).empty()) ++first;
  return {*first, in_golden, range_of_lines(step, {first, work.end()})};
}

Location where_gradient_stops(const StepDiff& diff, const Suspect& suspect) {
  if (suspect.cause == Cause::kOneSided) return LostGradient(diff, suspect.call == 0).find({});
  // A sum that lacks one gradient pairs with another sum, and all that is seen is a wrong argument.
  if (suspect.cause == Cause::kWiring) {
    const Location stop = LostGradient(diff, true).find_before(suspect.link->golden);
    return stop.call != 0 ? stop : LostGradient(diff, false).find_before(suspect.link->target);
  }
  const bool in_golden = suspect.golden_work.size() > suspect.target_work.size();
  const std::vector<CallId>& work = in_golden ? suspect.golden_work : suspect.target_work;
  // At most the zeros that stand in for a gradient are the other run's own work.
  const Graph& other = in_golden ? diff.sides.target : diff.sides.golden;
  const bool only_fills =
      std::ranges::all_of(in_golden ? suspect.target_work : suspect.golden_work, [&](CallId id) {
        return other.op(id).kind == OperatorKind::kSum ||
               other.op(id).kind == OperatorKind::kCopy ||
               tensors_in(other.calls[id].inputs).empty();
      });
  return work.empty() || !only_fills ? Location{} : LostGradient(diff, in_golden).find(work);
}

CallId operator_behind_update(const StepDiff& diff, const Suspect& suspect) {
  const Graph& step = diff.sides.target;
  CallId last = 0;
  CallId found = 0;
  std::vector<ValueId> pending{suspect.link->target};
  for (size_t next = 0; next < pending.size() && next < 256; ++next) {
    const CallId producer = step.values[pending[next]].producer;
    if (!is_inside_optimizer(step, producer)) continue;
    if (last == 0) last = producer;
    // In an optimizer that is written differently, another argument means nothing.
    if (diff.pairing.golden_of[producer] == 0) return last;
    const bool has_other_scalars =
        !differing_scalars(diff.sides, diff.partner_of(producer), step.calls[producer]).empty();
    if (found == 0 || (has_other_scalars && producer < found)) found = producer;
    for (const ValueId source : diff.target.flow.sources(pending[next])) pending.push_back(source);
  }
  return found;
}

}  // namespace numprobe
