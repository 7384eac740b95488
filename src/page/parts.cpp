#include "page/page.h"

namespace numprobe {

void PageParts::add_comparison(const StepDiff& diff, const Assessment& assessment,
                               const Blame& blame) {
  constexpr size_t kMostViews = 6;
  const Step& step = diff.sides.target;
  // Single results may be all rounding, as a gradient that should be zero is.
  std::vector<double> errors{0};
  for (const Link& link : diff.links()) {
    if (link.measure.is_known() && is_inexact(step.values[link.target].dtype))
      errors.push_back(link.measure.specials_differ ? 1 : link.measure.relative());
  }
  const auto high = errors.begin() + std::ssize(errors) * 9 / 10;
  std::ranges::nth_element(errors, high);
  grid_title = "The relative error that nine in ten tensors stay below";
  grid[step.rank].add(step.number, *high, false);

  const Blame::Culprit first = blame.culprits.empty() ? Blame::Culprit{} : blame.culprits[0];
  const Priority priority(blame.culprits.empty(), step.number, first.collectives_before,
                          first.moment, step.rank);
  size_t calls = 0;
  size_t place = 0;
  for (auto known = views.begin(); known != views.lower_bound(priority); ++known, ++place)
    calls += known->second.calls;
  if (place > 0 && (place >= kMostViews || calls + step.calls.size() > kMostPageCalls)) return;
  views[priority] = view_of_step(diff, assessment, blame);
  calls = place = 0;
  std::erase_if(views, [&](const auto& item) {
    calls += item.second.calls;
    ++place;
    return place > kMostViews || (place > 1 && calls > kMostPageCalls);
  });
}

void PageParts::add_monitored(const Observations& step) {
  constexpr size_t kMostCurves = 3000;
  double norm = 0;
  bool is_broken = false;
  for (const Observation& one : step.all) {
    if (one.quantity == Quantity::kInitialWeight) continue;
    const bool has_nan = one.summary.nans + one.summary.positive_infs > 0;
    const auto add = [&](Quantity quantity, double figure) {
      const std::pair key(quantity, one.name);
      if (curves.size() < kMostCurves || curves.contains(key))
        return curves[key].add(step.step, figure, has_nan);
      lacks_curves = true;
    };
    add(one.quantity, one.summary.norm);
    if (const std::optional<double> ratio = one.update_ratio()) add(Quantity::kUpdate, *ratio);
    if (one.quantity != Quantity::kGradient) continue;
    norm = std::hypot(norm, one.summary.norm);
    is_broken = is_broken || has_nan;
  }
  grid_title = "The norm of all gradients";
  grid[step.rank].add(step.step, norm, is_broken);
}

}  // namespace numprobe
