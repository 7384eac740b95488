#include "tokens/packing_faults.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "graph/data_flow.h"
#include "graph/tolerances.h"

namespace numprobe {
namespace {

using Rows = Packing::Rows;

// A stack whose matrices were each found transposed is one weight again.
std::vector<Packing> with_whole_stacks(const std::vector<Packing>& packings) {
  std::vector<Packing> joined;
  for (const Packing& packing : packings) {
    if (joined.empty() || joined.back().whole.name != packing.whole.name ||
        joined.back().is_golden != packing.is_golden) {
      joined.push_back(packing);
      continue;
    }
    joined.back().whole.count += packing.whole.count;
    joined.back().parts.insert(joined.back().parts.end(), packing.parts.begin(),
                               packing.parts.end());
  }
  return joined;
}

// Equal for the same weight of each layer.
std::string family_of(const Packing& packing) {
  std::string name = packing.whole.name;
  std::erase_if(name, [](unsigned char letter) { return std::isdigit(letter) != 0; });
  return fmt::format("{} {}", name, packing.whole.first);
}

int first_order(const Packing& packing) {
  return std::ranges::min(packing.parts, {}, &Rows::order).order;
}

std::vector<std::array<int64_t, 3>> pattern_of(const Packing& packing) {
  std::vector<std::array<int64_t, 3>> pattern;
  pattern.reserve(packing.parts.size());
  const int first = first_order(packing);
  for (const Rows& part : packing.parts)
    pattern.push_back({part.order - first, part.first, part.count});
  return pattern;
}

std::string list_parts(const Packing& packing, const RowsByName& others) {
  constexpr size_t kMostShown = 4;
  std::vector<std::string> names;
  for (const Rows& part :
       std::span(packing.parts).first(std::min(packing.parts.size(), kMostShown))) {
    names.push_back(
        part.count == others.at(part.name).count
            ? part.name
            : fmt::format("rows {}-{} of {}", part.first, part.first + part.count - 1, part.name));
  }
  return fmt::format("{}{}", fmt::join(names, ", then "),
                     packing.parts.size() > kMostShown ? ", and so on" : "");
}

class PackingJudge {
 public:
  PackingJudge(const std::vector<Packing>& packings, Sides sides)
      : packings_(packings),
        sides_(sides),
        golden_(rows_by_name(sides.golden, CallKind::kParameter)),
        target_(rows_by_name(sides.target, CallKind::kParameter)) {}

  // Empty if nothing. `is_gross` says that the rows that follow are unrelated.
  [[nodiscard]] std::string what_is_odd(const Packing& packing, bool is_gross) const {
    int64_t row = packing.whole.first;
    for (const Rows& part : packing.parts) {
      if (part.name.empty())
        return fmt::format("Rows {}-{} of {} are in no weight of the golden run.", row,
                           row + part.count - 1, packing.whole.name);
      row += part.count;
    }
    const std::string holds =
        fmt::format("{}{} holds {}", packing.is_golden ? "The golden run's " : "",
                    packing.whole.name, list_parts(packing, packing.is_golden ? target_ : golden_));
    const double error =
        packing.is_transposed ? 0 : measure_packed(packing, golden_, target_).relative();
    if (error > kTolerances.rounding.stored_margin * roundoff() && sides_.target.number == 0)
      return fmt::format("{}, and is {:.1e} off from that.", holds, error);
    if (stands_out(packing)) return holds + ". The other layers are packed otherwise.";
    const auto place_of_part = [](const Rows& part) { return std::pair(part.order, part.first); };
    const bool holds_whole_weights =
        std::ranges::all_of(packing.parts, [](const Rows& part) { return part.first == 0; });
    if ((is_gross || holds_whole_weights) &&
        !std::ranges::is_sorted(packing.parts, {}, place_of_part))
      return holds + ". Pack it in the order in which the code splits it.";
    return "";
  }

 private:
  [[nodiscard]] bool stands_out(const Packing& packing) const {
    int alike = 0;
    int others = 0;
    for (const Packing& other : packings_) {
      if (&other == &packing || family_of(other) != family_of(packing)) continue;
      const bool repeats = &other < &packing && first_order(other) == first_order(packing) &&
                           other.parts[0].first == packing.parts[0].first;
      if (repeats) return true;
      ++(pattern_of(other) == pattern_of(packing) ? alike : others);
    }
    return others > alike;
  }

  [[nodiscard]] double roundoff() const {
    double most = 4 * info(DType::kFloat32).roundoff;
    for (const Graph* step : {&sides_.golden, &sides_.target}) {
      for (const Call& call : step->calls) {
        if (call.kind == CallKind::kParameter && !call.outputs.empty())
          most = std::max(most, info(step->values[call.outputs[0].value].dtype).roundoff);
      }
    }
    return most;
  }

  const std::vector<Packing>& packings_;
  Sides sides_;
  RowsByName golden_;
  RowsByName target_;
};

}  // namespace

std::optional<Finding> blame_packing(const Finding& culprit, const std::vector<Packing>& packings,
                                     Sides sides) {
  if (culprit.cause != Cause::kInside || culprit.place.phase != Phase::kForward)
    return std::nullopt;
  const std::vector<Packing> weights = with_whole_stacks(packings);
  const PackingJudge judge(weights, sides);
  for (const Packing& packing : weights) {
    const Call& parameter = sides.target.calls[packing.parameter];
    const std::vector<std::string_view> paths = paths_around(parameter.module);
    // An expert's weight lies below a list and its own module.
    const auto around = std::span(paths).first(std::min<size_t>(paths.size(), 4));
    const auto found = std::ranges::find(around, culprit.place.module);
    if (found == around.end() || (found - around.begin() > 1 && culprit.place.module.empty()))
      continue;
    const std::string odd =
        judge.what_is_odd(packing, culprit.error_out > kTolerances.blame.unrelated_inputs);
    if (odd.empty()) continue;
    const CallId use = DataFlow(sides.target).first_use(parameter.outputs[0].value);
    Finding finding = culprit;
    finding.place = place_of(sides.target, use != 0 ? use : packing.parameter);
    finding.place.module = parameter.module;
    finding.place.parameter = qualified_name(parameter);
    finding.cause = Cause::kWeight;
    finding.reason = odd + " The rows of tokens are off from there on.";
    return finding;
  }
  return std::nullopt;
}

}  // namespace numprobe
