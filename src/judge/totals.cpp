#include "judge/totals.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "graph/tolerances.h"
#include "judge/explanation.h"
#include "judge/scopes.h"

namespace numprobe {
namespace {

// With compiled="modules" their calls follow that of the region, and have no names for arguments.
bool shows_its_modules(const Graph& step, CallId region) {
  for (CallId id = region + 1; id < step.call_end(); ++id) {
    const Call& call = step.calls[id];
    if (call.kind == CallKind::kApi) continue;
    const auto is_unnamed = [](const Slot& slot) { return slot.name == kUnnamed; };
    return std::ranges::any_of(call.inputs, is_unnamed) ||
           std::ranges::any_of(call.outputs, is_unnamed);
  }
  return false;
}

bool counts(const Graph& step, const Call& call) {
  if (call.has(kView) || call.has(kAllocates) || call.kind == CallKind::kGradient ||
      call.kind == CallKind::kApi || (call.is_state() && !is_initial_state(call)))
    return false;
  return std::ranges::any_of(call.outputs, [&](const Slot& slot) {
    const CallId producer = step.values[slot.value].producer;
    return slot.value != 0 && !is_scratch(step, slot.value) &&
           (call.kind != CallKind::kModule || &step.calls[producer] == &call);
  });
}

struct Reach {
  int64_t compared = 0;
  int64_t at_boundary = 0;
  int64_t not_compared = 0;
};

Reach reach_of(const Graph& step, const std::vector<bool>& leads_to_measured,
               const auto& is_measured) {
  Reach reach;
  for (const Call& call : step.calls) {
    if (!counts(step, call)) continue;
    const auto any_output = [&](const auto& test) {
      return std::ranges::any_of(
          call.outputs, [&](const Slot& slot) { return slot.value != 0 && test(slot.value); });
    };
    if (any_output(is_measured)) {
      ++reach.compared;
    } else {
      ++(any_output([&](ValueId id) { return leads_to_measured[id]; }) ? reach.at_boundary
                                                                       : reach.not_compared);
    }
  }
  return reach;
}

MeasuredCall measured_call(const Graph& step, const Link& link, Assessment::Judged judged) {
  const double scale = link.measure.scale;
  return {place_of(step, link.call), slot_label(*link.slot), link.measure, judged.error_in,
          scale > 0 ? judged.limit / scale : 0};
}

bool is_packed(std::span<const Packing> packings, const std::string& name, bool in_golden) {
  return std::ranges::any_of(packings, [&](const Packing& packing) {
    return packing.is_golden == in_golden
               ? packing.whole.name == name
               : std::ranges::count(packing.parts, name, &Packing::Rows::name) > 0;
  });
}

// Whether a finding at the same line is so much worse that it is a fault of its own.
bool stands_out(const Finding& later, const Finding& first) {
  return later.place.module != first.place.module && first.error_out > 0 &&
         later.error_out > kTolerances.blame.independent_margin *
                               std::max(first.error_out.value_or(0), later.error_in.value_or(0));
}

int64_t count_top_modules(const Graph& step) {
  return std::ranges::count_if(step.calls, [](const Call& call) {
    return call.kind == CallKind::kModule && call.parent == 0;
  });
}

}  // namespace

void Totals::merge(int64_t step, Totals&& part) {
  if (std::exchange(step_, step) != step) end_step();
  if (part.is_resized_) step_findings_.clear();
  std::ranges::move(part.step_findings_, std::back_inserter(step_findings_));
  std::ranges::move(part.result.calls, std::back_inserter(result.calls));
  used_mappings.merge(part.used_mappings);
  used_patterns.merge(part.used_patterns);
  substituted.merge(part.substituted);
  for (const auto& [module, error] : part.own_errors) add_own_error(own_errors, error);
  for (const auto count : {&Coverage::compared, &Coverage::at_boundary, &Coverage::not_compared,
                           &Coverage::golden_not_compared, &Coverage::values, &Coverage::identical,
                           &Coverage::exactly})
    result.coverage.*count += part.result.coverage.*count;
  paired_work_ += part.paired_work_;

  const auto share_of_limit = [](const std::optional<MeasuredCall>& call) {
    return call ? call->measure.relative() / call->error_limit : 0;
  };
  if (!unaccounted) unaccounted = std::move(part.unaccounted);
  if (part.largest && (!largest || part.largest->error > largest->error))
    largest = std::move(part.largest);
  if (share_of_limit(part.nearest_to_limit_) > share_of_limit(nearest_to_limit_))
    nearest_to_limit_ = std::move(part.nearest_to_limit_);
  if (doubt_.empty()) doubt_ = std::move(part.doubt_);
  for (const auto counted :
       {&Totals::ties_, &Totals::regions_, &Totals::graphs_, &Totals::by_statistics_,
        &Totals::altered_, &Totals::unpaired_state_, &Totals::resized_, &Totals::by_norm_}) {
    if ((this->*counted).count == 0) (this->*counted).first = std::move((part.*counted).first);
    (this->*counted).count += (part.*counted).count;
  }
  for (const auto flag :
       {&Totals::numbers_differ, &Totals::trains_other_parameters_, &Totals::both_have_parameters_,
        &Totals::has_common_parameter_, &Totals::has_unfinished_step_, &Totals::has_other_shapes_,
        &Totals::is_followed_})
    this->*flag = this->*flag || part.*flag;
}

void Totals::count(const StepDiff& diff, const Assessment& assessment, const Audit& audit,
                   const Blame& blame, bool lists_calls, bool is_first_step) {
  list_calls_ = lists_calls;
  is_first_step_ = is_first_step;
  has_unfinished_step_ = !diff.sides.golden.finished || !diff.sides.target.finished;
  for (const Blame::Culprit& culprit : blame.culprits) {
    const bool may_be_victim =
        culprit.suspect->error_in > 0 && !is_stated_difference(*culprit.suspect);
    step_findings_.push_back(
        {{culprit.collectives_before, culprit.moment}, may_be_victim, explain(diff, culprit)});
  }
  const auto has_parameters = [](const Graph& step) {
    return std::ranges::count(step.calls, CallKind::kParameter, &Call::kind) > 0;
  };
  both_have_parameters_ = both_have_parameters_ ||
                          (has_parameters(diff.sides.golden) && has_parameters(diff.sides.target));
  add_coverage(diff);
  add_links(diff, assessment);
  unaccounted = audit.unaccounted;
  largest = audit.largest;
  numbers_differ = audit.numbers_differ;
  by_norm_.count = audit.by_norm;
  add_remarks(diff, assessment, blame);
  add_following(diff, audit, blame);
  if (diff.pairing.resized_target != 0 && !diff.context.regroups) add_resized(diff);
}

void Totals::add_following(const StepDiff& diff, const Audit& audit, const Blame& blame) {
  is_followed_ = diff.context.follows_all();
  if (is_followed_) own_errors = own_errors_of(diff, audit, blame);
  for (const Blame::Culprit& culprit : blame.substituted) {
    const Finding finding = explain(diff, culprit);
    substituted.try_emplace(finding.place.module, finding);
  }
  std::vector<std::string> patterns = diff.context.substitutes;
  for (const Tolerated& tolerated : diff.context.tolerated) patterns.push_back(tolerated.pattern);
  for (const std::string& pattern : patterns) {
    const std::vector<bool> within = calls_within_either(diff.sides, diff.pairing, pattern);
    if (std::ranges::count(within, true) > 0) used_patterns[pattern] = true;
  }
}

void Totals::add_coverage(const StepDiff& diff) {
  const Reach target = reach_of(diff.sides.target, diff.covered_in_target(),
                                [&](ValueId id) { return diff.target_link(id) != nullptr; });
  Coverage& coverage = result.coverage;
  coverage.compared += target.compared;
  coverage.at_boundary += target.at_boundary;
  coverage.not_compared += target.not_compared;
  if (diff.context.layouts_differ) return;  // Another rank may hold the rest.
  coverage.golden_not_compared +=
      reach_of(diff.sides.golden, diff.covered_in_golden(), [&](ValueId id) {
        return diff.golden_link(id) != nullptr;
      }).not_compared;
}

void Totals::add_links(const StepDiff& diff, const Assessment& assessment) {
  const Graph& step = diff.sides.target;
  Coverage& coverage = result.coverage;
  for (size_t i = 0; i < diff.links().size(); ++i) {
    const Link& link = diff.links()[i];
    const Call& call = step.calls[link.call];
    has_other_shapes_ =
        has_other_shapes_ || (call.kind == CallKind::kModule && !diff.context.layouts_differ &&
                              !correspond(diff.sides.golden.values[link.golden].shape(),
                                          step.values[link.target].shape()));
    if (!link.measure.is_known()) continue;
    const Assessment::Judged judged = assessment.judged[i];
    has_common_parameter_ =
        has_common_parameter_ ||
        step.calls[diff.target.flow.state_of(link.target)].kind == CallKind::kParameter;
    ++coverage.values;
    coverage.identical += link.measure.state == Measure::State::kIdentical ? 1 : 0;
    // Rows have shown more of these than their statistics do.
    const bool has_rows =
        diff.context.token_level && step.values[link.target].rows->data != nullptr;
    if (link.measure.likely_distance && !has_rows) add_rough(diff, link);
    coverage.exactly += link.measure.exact ? 1 : 0;
    const bool is_given =
        link.role == Link::Role::kState || step.values[link.target].origin == Origin::kExternal;
    paired_work_ += is_given && call.kind != CallKind::kSaved ? 0 : 1;
    if (list_calls_) result.calls.push_back(measured_call(step, link, judged));
    if (call.has(kView) || !is_inexact(step.values[link.target].dtype) ||
        is_inside_optimizer(step, link.call))
      continue;

    const double error = link.measure.relative();
    if (judged.limit >= link.measure.distance && std::isfinite(judged.limit) && judged.limit > 0) {
      const MeasuredCall* closest = nearest_to_limit_ ? &*nearest_to_limit_ : nullptr;
      if (closest == nullptr || link.measure.distance / judged.limit >
                                    closest->measure.relative() / closest->error_limit) {
        if (error > 0) nearest_to_limit_ = measured_call(step, link, judged);
      }
    }
  }
}

void Totals::add_rough(const StepDiff& diff, const Link& link) {
  by_statistics_.add("");
  if (!doubt_.empty()) return;
  if (diff.context.exact) {
    doubt_ = "Statistics cannot show that bits are equal. Dump tensors or checksums.";
  } else if (std::isinf(*link.measure.likely_distance) && !link.measure.specials_differ) {
    doubt_ = "Checksums differ, and no statistics say by how much. --exact shows where it starts.";
  }
}

void Totals::add_remarks(const StepDiff& diff, const Assessment& assessment, const Blame& blame) {
  const Graph& step = diff.sides.target;
  for (const CallId tie : blame.ties)
    ties_.add(fmt::format("{}, step {}", describe(place_of(step, tie)), step.number));

  trains_other_parameters_ = trains_other_parameters_ || assessment.trains_other_parameters;
  if (assessment.unexplained_drift > 0 && doubt_.empty()) {
    doubt_ = fmt::format(
        "The weights are {:.2g} apart when step {} begins, and the steps that led there were not "
        "compared.",
        assessment.unexplained_drift, step.number);
  }

  for (const auto& [side, partners] : {std::pair(&diff.sides.golden, &diff.pairing.target_of),
                                       std::pair(&diff.sides.target, &diff.pairing.golden_of)}) {
    const bool is_target = side == &step;
    for (CallId id = 1; id < side->call_end(); ++id) {
      const Call& call = side->calls[id];
      if (is_compiled_region(*side, id) && !shows_its_modules(*side, id)) {
        (side->op(id).has(kNamed) ? graphs_ : regions_).add(place_of(*side, id).source.brief());
      }
      if (call.has(kAltered)) altered_.add(std::string(call.name));
      if (call.kind != CallKind::kParameter || !is_initial_state(call) || !is_first_step_) continue;
      const ValueId value = call.outputs.empty() ? 0 : call.outputs[0].value;
      const bool is_unmeasured = is_target
                                     ? diff.target_link(value) == nullptr &&
                                           (!diff.context.golden_is_split || (*partners)[id] != 0)
                                     : (*partners)[id] == 0 && !diff.context.layouts_differ;
      if (is_unmeasured && !is_packed(diff.context.packings, qualified_name(call), !is_target))
        unpaired_state_.add(
            fmt::format("{} of the {}", qualified_name(call), is_target ? "target" : "golden run"));
    }
  }
}

// Batches of other sizes are another way to cut the work if gradients can be compared, and
// otherwise a difference in the input.
void Totals::add_resized(const StepDiff& diff) {
  const Sides sides = diff.sides;
  has_other_shapes_ = true;
  const auto shape_of = [](const Graph& step, CallId call) {
    return to_string(Scalar(step.values[tensors_in(step.calls[call].inputs)[0]->value].shape()));
  };
  const std::string shapes = fmt::format(
      "The input of {} has shape {} in the target and {} in the golden run",
      sides.target.has_inferred_edges ? sides.target.calls[diff.pairing.resized_target].module
                                      : "the model",
      shape_of(sides.target, diff.pairing.resized_target),
      shape_of(sides.golden, diff.pairing.resized_golden));
  if (diff.context.layouts_differ ||
      count_top_modules(sides.golden) != count_top_modules(sides.target)) {
    resized_.add(shapes);
    return;
  }
  Finding finding;
  finding.place = place_of(sides.target, diff.pairing.resized_target);
  finding.place.phase = Phase::kInput;
  finding.cause = Cause::kInput;
  finding.reason = "The batches differ. " + shapes + ".";
  is_resized_ = true;
  step_findings_.clear();
  step_findings_.push_back({{0, 0}, false, std::move(finding)});
}

void Totals::end_step() {
  std::ranges::stable_sort(step_findings_, {}, &Candidate::order);
  for (const auto& [order, may_be_victim, finding] : step_findings_) {
    const Place& place = finding.place;
    const Candidate& first = step_findings_.front();
    if (may_be_victim && place.rank != first.finding.place.rank && order.first > first.order.first)
      continue;
    // One line of a layer that is used many times, or one setting of the optimizer, is one fault.
    const bool is_per_line = finding.cause != Cause::kWeight && !place.source.file.empty();
    const std::string where = is_per_line ? place.source.file + place.source.brief()
                                          : place.module + '\n' + place.parameter;
    // In a followed run each module answers for itself.
    const bool is_per_module =
        is_followed_ && (place.phase == Phase::kForward || place.phase == Phase::kBackward);
    const auto [known, is_new] =
        known_.try_emplace(is_per_module ? Key{{}, {}, place.module, ""}
                                         : Key{finding.cause, place.phase, where, place.op},
                           result.culprits.size());
    const Finding* same = is_new || known->second >= result.culprits.size()
                              ? nullptr
                              : &result.culprits[known->second];
    if (same != nullptr && stands_out(finding, *same) && result.culprits.size() < kMostCulprits) {
      known->second = result.culprits.size();
      result.culprits.push_back(finding);
    } else if (!is_new) {
      if (same != nullptr) ++result.culprits[known->second].repeats;
    } else if (result.culprits.size() < kMostCulprits || is_per_module) {
      result.culprits.push_back(finding);
    } else {
      ++result.more_culprits;
    }
  }
  step_findings_.clear();
}

void Totals::finish() {
  end_step();
  const auto note = [&](const Counted& counted, std::string_view text) {
    if (counted.count > 0)
      result.notes.push_back(fmt::format(fmt::runtime(text), counted.count, counted.first));
  };
  note(resized_, "{1}, so only weights, gradients and updates were compared.");
  note(ties_,
       "Choices that flip on a tie within rounding: {0} (first: {1}). What follows from them is "
       "not blamed, and passes only if the results and gradients stay close.");
  note(regions_,
       "Compiled regions, recorded at their boundary only: {0} (first called at {1}). The "
       "operators and modules inside were not seen.");
  note(graphs_,
       "Runs of compiled graphs: {0} (first called at {1}). Their cells are seen, not their "
       "operators; level 'kernel' shows those.");
  note(unpaired_state_,
       "Parameters with no counterpart of their shape, not compared: {0} (first: {1}). Results "
       "that depend on them are compared all the same.");
  note(by_statistics_,
       "Tensors compared by max, min, mean and norm alone: {0}. Those cannot show elements in "
       "another order, or an error that averages out, and their errors are lower bounds.");
  note(altered_, "Recording may change the last bits of the gradient of {1}.");
  if (trains_other_parameters_)
    result.notes.emplace_back(
        "The runs train different parameters; gradients that only one has were not compared.");
  note(by_norm_,
       "Modules whose weights one run fuses or transposes, so that their gradients were compared "
       "by their norm alone: {0}.");
}

}  // namespace numprobe
