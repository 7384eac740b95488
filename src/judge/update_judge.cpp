// The insides of optimizers differ (a loop, lists, one fused kernel), so an update is judged as a
// whole: by its hyperparameters, and by whether its gradient and state explain its error.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/synonyms.h"
#include "graph/tolerances.h"
#include "judge/assessment.h"

namespace numprobe {
namespace {

std::optional<double> hyperparameter(const Call& update, std::string_view name) {
  const Slot* slot = find_slot(update.inputs, name);
  return slot == nullptr ? std::nullopt : as_number(slot->scalar);
}

bool have_same_name(SlotPair pair) {
  return common_argument(pair.golden->name) == common_argument(pair.target->name);
}

// Whether one change is the other times a factor that noise cannot give it. `explained` is the
// distance that the errors going in account for.
bool is_scaled(const Sketch& golden, const Sketch& target, double explained) {
  const double size = length(golden);
  const double other = length(target);
  if (size == 0 || other == 0) return std::max(size, other) > explained;
  const double cosine =
      std::inner_product(golden.begin(), golden.end(), target.begin(), 0.0) / (size * other);
  // Noise across the shorter change lengthens it by 1 / cosine, and the sketch adds its own error.
  const double across = std::sqrt(std::max(1 - cosine * cosine, 0.0));
  const double shorter = std::min(size, other);
  const double longer = std::max(size, other);
  return cosine < 0
             ? across < kTolerances.updates.scale_share && longer > explained
             : longer * (cosine - kTolerances.updates.scale_share * across) > shorter + explained;
}

class UpdateJudge {
 public:
  UpdateJudge(const StepDiff& diff, CallId id)
      : diff_(diff),
        id_(id),
        golden_(diff.partner_of(id)),
        target_(diff.sides.target.calls[id]),
        inputs_(paired_inputs(diff.sides, golden_, target_)) {
    std::erase_if(inputs_, std::not_fn(&have_same_name));
    for (const SlotPair input : inputs_) {
      const double error = diff.error_of(input);
      const double norm = diff.golden.size(input.golden->value).norm;
      const double relative = error == 0 ? 0 : norm > 0 ? error / norm : 1;
      if (input.target->name == "param") {
        std::tie(weight_error_, weight_relative_) = std::pair(error, relative);
      } else {
        fed_error_ += error;
        fed_relative_ = std::max(fed_relative_, relative);
      }
    }
  }

  struct Result {
    std::optional<Suspect> suspect;
    std::optional<Suspect> turned;  // Set if it is further off than the errors going in turn most.
  };

  Result judge(Assessment& assessment) const {
    Result result;
    for (const SlotPair output : paired_outputs(diff_.sides, golden_, target_)) {
      const Link* link = diff_.link_of(output);
      if (link == nullptr || link->measure.state != Measure::State::kDifferent ||
          !have_same_name(output))
        continue;
      Suspect own = suspect_at(*link);
      const bool is_wrong = output.target->name == "param" ? judge_weight(own, result.turned)
                                                           : judge_moment(output, own);
      if (link->role == Link::Role::kUpdate)
        assessment.note(diff_, *link, {own.error_in, own.limit});
      if (!result.suspect && (is_wrong || !own.scalars.empty())) result.suspect = std::move(own);
    }
    return result;
  }

 private:
  [[nodiscard]] Suspect suspect_at(const Link& link) const {
    Suspect suspect;
    suspect.call = id_;
    suspect.link = &link;
    suspect.error_in = fed_relative_;
    suspect.scalars = differing_scalars(diff_.sides, golden_, target_);
    std::erase_if(suspect.scalars, [](SlotPair pair) {
      const auto a = as_number(pair.golden->scalar);
      const auto b = as_number(pair.target->scalar);
      return pair.target->name.starts_with("state") ||
             (a && b && std::abs(*a - *b) <= kTolerances.rounding.hyperparameter * std::abs(*a));
    });
    suspect.cause = !suspect.scalars.empty()       ? Cause::kArgument
                    : link.measure.specials_differ ? Cause::kNonFinite
                                                   : Cause::kUpdate;
    return suspect;
  }

  [[nodiscard]] double rounding(const Link& link) const {
    if (diff_.context.exact) return 0;
    const DType dtype = coarser(coarsest_type(diff_.sides.golden, golden_),
                                coarsest_type(diff_.sides.target, target_));
    return std::max(
        kTolerances.rounding.update_margin * rounding_error(diff_.golden.size(link.golden), dtype),
        diff_.noise_limit(link));
  }

  // A compiled or capturable Adam takes 1 - beta^step in float32, where it cancels.
  [[nodiscard]] double bias_correction_error() const {
    const Slot* slot = find_slot(golden_.inputs, "betas", 2);
    const double beta = slot == nullptr ? 1 : as_number(slot->scalar).value_or(1);
    return diff_.context.exact || !(beta < 1) ? 0 : info(DType::kFloat32).roundoff / (1 - beta);
  }

  // A moment keeps its old error, and gains that of what is added to it.
  bool judge_moment(SlotPair output, Suspect& suspect) const {
    const Link& link = *suspect.link;
    double size =
        std::max(diff_.golden.size(link.golden).norm, diff_.target.size(link.target).norm);
    for (const SlotPair input : inputs_) {
      if (input.target->name == output.target->name)
        size += diff_.golden.size(input.golden->value).norm;
    }
    const double decay = hyperparameter(golden_, "weight_decay") > 0 ? weight_relative_ : 0;
    const double inherited = fed_relative_ + decay;
    const double factor = diff_.context.exact ? 0 : kTolerances.updates.rounded_factor;
    suspect.limit =
        inherited > kTolerances.propagation.linear_range || link.measure.likely_distance
            ? kUnbounded
            : rounding(link) + (kTolerances.updates.moment_margin * inherited + factor) * size;
    return link.measure.error() > suspect.limit;
  }

  bool judge_weight(Suspect& suspect, std::optional<Suspect>& turned) const {
    const Tolerances::Updates& margins = kTolerances.updates;
    const Link& link = *suspect.link;
    const auto golden = change_of(diff_.sides.golden, golden_);
    const auto target = change_of(diff_.sides.target, target_);
    suspect.limit = kUnbounded;
    if (!golden || !target || !std::isfinite(fed_error_ + weight_error_)) return false;
    if (link.measure.specials_differ) return true;
    const double larger = std::max(length(*golden), length(*target));
    const double distance = length(*golden - *target);
    const double slack =
        rounding(link) + weight_error_ * margins.decay + bias_correction_error() * larger;
    // An adaptive rule divides by the gradient's size, or by eps where that is smaller: a gradient
    // that is all rounding can turn a whole step around.
    const double rate = hyperparameter(golden_, "lr").value_or(kUnbounded);
    double slope = kUnbounded;
    if (hyperparameter(golden_, "dampening")) slope = rate;
    if (const auto eps = hyperparameter(golden_, "eps"); eps > 0) slope = rate / *eps;
    const double explained = fed_error_ > 0 ? margins.slope_margin * slope * fed_error_ : 0;
    suspect.limit = weight_error_ + slack + std::min(explained, margins.reversal * larger);
    const double usual = slack + margins.turned_margin * std::sqrt(fed_relative_) * larger;
    if (distance > usual) (turned = suspect)->limit = weight_error_ + usual;
    const bool is_steady = fed_relative_ < kTolerances.propagation.linear_range &&
                           diff_.target.size(link.target).count >= margins.fewest_elements;
    suspect.has_wrong_norm =
        is_steady && is_scaled(*golden, *target,
                               slack + margins.slope_margin * fed_relative_ *
                                           std::min(length(*golden), length(*target)));
    return distance > slack + explained || suspect.has_wrong_norm;
  }

  const StepDiff& diff_;
  CallId id_;
  const Call& golden_;
  const Call& target_;
  std::vector<SlotPair> inputs_;
  double weight_error_ = 0;
  double weight_relative_ = 0;
  double fed_error_ = 0;  // Of the gradient and the optimizer's state.
  double fed_relative_ = 0;
};

}  // namespace

std::optional<Sketch> change_of(const Step& step, const Call& update) {
  const Slot* before = find_slot(update.inputs, "param");
  const Slot* after = find_slot(update.outputs, "param");
  if (before == nullptr || after == nullptr) return std::nullopt;
  const Summary* from = step.values[before->value].summary.get();
  const Summary* to = step.values[after->value].summary.get();
  if (from == nullptr || to == nullptr || from->excerpt || to->excerpt) return std::nullopt;
  return to->sketch - from->sketch;
}

void judge_updates(const StepDiff& diff, Assessment& assessment) {
  const Graph& step = diff.sides.target;
  size_t updates = 0;
  std::vector<Suspect> turned;
  for (CallId id = 1; id < step.call_end(); ++id) {
    if (step.calls[id].kind != CallKind::kUpdate || diff.pairing.golden_of[id] == 0) continue;
    ++updates;
    UpdateJudge::Result result = UpdateJudge(diff, id).judge(assessment);
    if (result.suspect) {
      assessment.suspects.push_back(std::move(*result.suspect));
    } else if (result.turned) {
      turned.push_back(std::move(*result.turned));
    }
  }
  // A part of one gradient may be all rounding, as a key's bias is in a fused projection. In most
  // gradients of a model it cannot.
  if (2 * turned.size() > updates)
    std::ranges::move(turned, std::back_inserter(assessment.suspects));
}

}  // namespace numprobe
