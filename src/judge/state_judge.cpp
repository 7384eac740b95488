#include <algorithm>
#include <cmath>

#include "graph/tolerances.h"
#include "judge/assessment.h"

namespace numprobe {
namespace {

double storage_error(const StepDiff& diff, const Link& link) {
  const DType dtype = coarser(diff.sides.golden.values[link.golden].dtype,
                              diff.sides.target.values[link.target].dtype);
  return diff.context.exact ? 0
                            : kTolerances.rounding.stored_margin *
                                  rounding_error(diff.golden.size(link.golden), dtype);
}

void hold_to_limit(const StepDiff& diff, const Link& link, double limit, Assessment& assessment) {
  limit = std::max(limit, diff.noise_limit(link));
  assessment.note(diff, link, {0, limit});
  if (!diff.exceeds(link, limit)) return;
  const auto is_written = [](const Graph& step, ValueId id) {
    return step.calls[step.values[id].producer].is_operation() && step.values[id].producer != 0;
  };
  if (is_written(diff.sides.golden, link.golden) || is_written(diff.sides.target, link.target)) {
    assessment.suspects.emplace_back(suspect_arrival(diff, link, 0, limit)).must_persist = false;
    return;
  }
  Suspect& suspect = assessment.suspects.emplace_back();
  suspect.cause = Cause::kWeight;
  suspect.call = link.call;
  suspect.link = &link;
  suspect.limit = limit;
}

// Training that was not compared moves all weights apart a little. Only one that stands out from
// the others can be blamed; of the rest, only the total is reported.
void judge_drifted(const StepDiff& diff, const std::vector<const Link*>& links,
                   Assessment& assessment) {
  const auto steps = static_cast<double>(diff.sides.target.number + 1);
  const auto root_count = [&](const Link& link) {
    return std::sqrt(diff.target.size(link.target).count);
  };

  std::vector<double> per_element{0};
  double distance = 0;
  double norm = 0;
  double explained = 0;
  for (const Link* link : links) {
    if (root_count(*link) == 0) continue;
    per_element.push_back(link->measure.distance / root_count(*link));
    distance = std::hypot(distance, link->measure.distance);
    norm = std::hypot(norm, link->measure.scale);
    explained = std::hypot(explained,
                           std::max(steps * storage_error(diff, *link), diff.noise_limit(*link)));
  }
  const auto middle = per_element.begin() + std::ssize(per_element) / 2;
  std::ranges::nth_element(per_element, middle);
  for (const Link* link : links) {
    const double drift = kTolerances.updates.outlying_drift * *middle * root_count(*link);
    const double rounding = steps * storage_error(diff, *link);
    hold_to_limit(diff, *link, diff.context.exact ? 0 : drift + rounding + explained, assessment);
  }
  // A followed step goes on from the golden weights, whatever its own had become.
  if (distance > explained && !diff.context.follows_all())
    assessment.unexplained_drift = distance / norm;
}

}  // namespace

void judge_state(const StepDiff& diff, Assessment& assessment) {
  std::vector<const Link*> drifted;
  for (const Link& link : diff.links()) {
    if (link.role != Link::Role::kState || !link.measure.is_known()) continue;
    const auto golden = diff.golden.carried(link.golden);
    const auto target = diff.target.carried(link.target);
    if (golden && target) {
      hold_to_limit(
          diff, link,
          kTolerances.unpaired.margin * std::max(*golden, *target) + storage_error(diff, link),
          assessment);
    } else if (diff.sides.target.number == 0) {
      hold_to_limit(diff, link, storage_error(diff, link), assessment);
    } else if (diff.sides.target.calls[link.call].kind == CallKind::kParameter) {
      drifted.push_back(&link);
    } else {
      // A buffer follows the activations, of which nothing is known here. The audit bounds it.
      hold_to_limit(diff, link, diff.context.exact ? 0 : kUnbounded, assessment);
    }
  }
  if (!drifted.empty()) judge_drifted(diff, drifted, assessment);
}

}  // namespace numprobe
