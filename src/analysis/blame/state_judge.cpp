#include <algorithm>
#include <cmath>

#include "analysis/blame/suspect.h"
#include "analysis/vocabulary.h"

namespace numprobe {
namespace {

double storage_error(const Evidence& evidence, const Link& link) {
  const DType dtype = coarser(evidence.sides.golden.values[link.golden].dtype,
                              evidence.sides.target.values[link.target].dtype);
  return evidence.circumstances.exact
             ? 0
             : 3 * rounding_error(evidence.golden.size(link.golden), dtype);
}

void charge(const Evidence& evidence, const Link& link, double limit, Charges& charges) {
  limit = std::max(limit, evidence.noise_limit(link));
  charges.note(evidence, link, 0, limit);
  if (!evidence.exceeds(link, limit)) return;
  Suspect& suspect = charges.suspects.emplace_back();
  suspect.cause = Cause::kWeight;
  suspect.call = link.call;
  suspect.link = &link;
  suspect.limit = limit;
}

// Training that was not compared moves all weights apart a little. Only one that stands out from
// the others can be blamed; of the rest, only the total is reported.
void judge_drifted(const Evidence& evidence, const std::vector<const Link*>& links,
                   Charges& charges) {
  constexpr double kStandsOut = 30;
  constexpr double kFarBuffer = 0.25;
  const auto steps = static_cast<double>(evidence.sides.target.number + 1);
  const auto root_count = [&](const Link& link) {
    return std::sqrt(evidence.target.size(link.target).count);
  };
  const auto is_buffer = [&](const Link& link) {
    return evidence.sides.target.calls[link.call].kind == CallKind::kBuffer;
  };
  std::vector<double> per_element{0};
  double distance = 0;
  double norm = 0;
  double innocent = 0;
  for (const Link* link : links) {
    if (is_buffer(*link) || root_count(*link) == 0) continue;
    per_element.push_back(link->measure.distance / root_count(*link));
    distance = std::hypot(distance, link->measure.distance);
    norm = std::hypot(norm, link->measure.scale);
    innocent = std::hypot(
        innocent, std::max(steps * storage_error(evidence, *link), evidence.noise_limit(*link)));
  }
  const auto middle = per_element.begin() + std::ssize(per_element) / 2;
  std::ranges::nth_element(per_element, middle);
  for (const Link* link : links) {
    // The mean of activations may be all noise, as it is after another normalisation.
    if (common_argument(evidence.sides.target.calls[link->call].name) == "running_mean") continue;
    const double drift = is_buffer(*link) ? kFarBuffer * link->measure.scale
                                          : kStandsOut * *middle * root_count(*link);
    const double rounding = steps * storage_error(evidence, *link);
    charge(evidence, *link, evidence.circumstances.exact ? 0 : drift + rounding + innocent,
           charges);
  }
  if (distance > innocent) charges.unexplained_drift = distance / norm;
}

}  // namespace

void judge_state(const Evidence& evidence, Charges& charges) {
  std::vector<const Link*> drifted;
  for (const Link& link : evidence.links()) {
    if (link.role != Link::Role::kState || !link.measure.is_known()) continue;
    const auto golden = evidence.golden.carried(link.golden);
    const auto target = evidence.target.carried(link.target);
    if (golden && target) {
      charge(evidence, link,
             kRegionMargin * std::max(*golden, *target) + storage_error(evidence, link), charges);
    } else if (evidence.sides.target.number == 0) {
      charge(evidence, link, storage_error(evidence, link), charges);
    } else {
      drifted.push_back(&link);
    }
  }
  if (!drifted.empty()) judge_drifted(evidence, drifted, charges);
}

}  // namespace numprobe
