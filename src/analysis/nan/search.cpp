#include "analysis/nan/search.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <set>

#include "analysis/blame/error_track.h"
#include "analysis/loss_scale.h"
#include "analysis/nan/birth.h"
#include "analysis/shell_word.h"
#include "import/open_run.h"
#include "kernels/in_parallel.h"

namespace numprobe {
namespace {

// A value anywhere in the run.
struct Spot {
  int64_t step;
  int rank;
  ValueId value;

  auto operator<=>(const Spot&) const = default;
};

CallId call_of(const Infection& infection, ValueId value) {
  const Step& step = infection.step;
  if (step.values[value].producer != 0) return step.values[value].producer;
  const CallId state = infection.flow.state_of(value);
  return state != 0 ? state : infection.flow.first_use(value);
}

NanScan scan_step(Step step) {
  NanScan scan;
  scan.is_finished = step.finished;
  scan.is_skipped = scaler_skipped(step);
  scan.values = std::ranges::count_if(step.values,
                                      [](const Value& value) { return value.summary != nullptr; });
  if (std::ranges::none_of(step.values, [](const Value& value) {
        return value.summary && value.summary->non_finite() > 0;
      }))
    return scan;
  const Infection infection(std::move(step));
  for (ValueId id = 1; id < infection.step.values.size(); ++id) {
    if (!infection.step.values[id].summary) continue;
    scan.masks += infection.state(id) == Infection::State::kMask ? 1 : 0;
    if (!scan.is_skipped && infection.is_infected(id) && scan.harmless++ == 0)
      scan.first_harmless = describe(place_of(infection.step, call_of(infection, id)));
  }
  if (const auto harm = infection.first_harm(scan.is_skipped))
    scan.harm = {harm->value, harm->call, harm->what};
  return scan;
}

class Searcher {
 public:
  Searcher(const Run& run, NanSearch& result) : run_(run), result_(result) {}

  // Returns whether the step does harm.
  bool search(int64_t number, const NanScans& scans) {
    std::optional<std::pair<Spot, Infection::Harm>> first;
    for (const auto& [key, scan] : std::ranges::subrange(scans.lower_bound({number, 0}),
                                                         scans.lower_bound({number + 1, 0}))) {
      if (scan.is_skipped && (skipped_steps_.empty() || skipped_steps_.back() != number))
        skipped_steps_.push_back(number);
      is_whole_ = is_whole_ && scan.is_finished;
      result_.values += scan.values;
      masks_ += scan.masks;
      if (harmless_ == 0) first_harmless_ = scan.first_harmless;
      harmless_ += scan.harmless;
      if (!scan.harm) continue;
      const auto& [value, call, what] = *scan.harm;
      if (!first || value < first->first.value)
        first = {{number, key.second, value}, {value, call, what}};
    }
    ++result_.steps;
    if (first) trace_back(first->first, first->second);
    return first.has_value();
  }

  [[nodiscard]] bool is_whole() const { return is_whole_; }

  void add_notes() {
    if (!skipped_steps_.empty()) {
      result_.notes.push_back(
          fmt::format("The gradient scaler found NaN or Inf in step {} and skipped the update, as "
                      "it is meant to.",
                      format_ranges(skipped_steps_)));
    }
    if (result_.culprit) return;
    if (masks_ > 0)
      result_.notes.push_back(
          fmt::format("Tensors with Inf that was written as a mask: {}.", masks_));
    if (harmless_ > 0) {
      result_.notes.push_back(
          fmt::format("Tensors with NaN or Inf that reach no result: {} (first: {}).", harmless_,
                      first_harmless_));
    }
  }

 private:
  // Only one step of one rank is in memory at a time.
  const Infection& load(int64_t step, int rank) {
    if (!loaded_ || loaded_->step.number != step || loaded_->step.rank != rank) {
      loaded_ = std::make_unique<Infection>(run_.load(rank, step));
    }
    return *loaded_;
  }

  // The lowest rank's infected input to the collective that `key` names.
  std::optional<Spot> sender_of(int64_t number, const CollectiveErrors::Key& key,
                                const std::set<Spot>& visited) {
    for (const auto& [rank, trace] : run_.traces()) {
      if (!trace.has_step(number) || std::ranges::find(key.first, rank) == key.first.end())
        continue;
      const Infection& infection = load(number, rank);
      std::optional<Spot> sender;
      for (const auto& [id, own_key] : collective_keys(infection.step)) {
        for (const Slot& input : infection.step.calls[id].inputs) {
          const Spot spot{number, rank, input.value};
          if (own_key == key && infection.is_infected(input.value) && !visited.contains(spot) &&
              (!sender || spot < *sender))
            sender = spot;
        }
      }
      if (sender) return sender;
    }
    return std::nullopt;
  }

  // The same bits in the step before, such as an optimizer's state.
  std::optional<Spot> earlier_self(Spot spot, uint64_t digest) {
    if (spot.step == 0 || !run_.traces().at(spot.rank).has_step(spot.step - 1)) return std::nullopt;
    const Infection& infection = load(spot.step - 1, spot.rank);
    for (ValueId id = 1; id < infection.step.values.size(); ++id) {
      const Summary* summary = infection.step.values[id].summary.get();
      if (summary != nullptr && summary->digest == digest && infection.is_infected(id))
        return Spot{spot.step - 1, spot.rank, id};
    }
    return std::nullopt;
  }

  std::optional<Spot> carrier_of(Spot spot, const std::set<Spot>& visited) {
    const Infection& infection = load(spot.step, spot.rank);
    const Value& value = infection.step.values[spot.value];
    const ValueId carrier = infection.carrier_of(spot.value);
    if (carrier != 0 && infection.is_infected(carrier)) return Spot{spot.step, spot.rank, carrier};
    if (const CallId collective = infection.flow.collective_of(spot.value)) {
      return sender_of(spot.step, collective_keys(infection.step).at(collective), visited);
    }
    if (carrier != 0) return Spot{spot.step, spot.rank, carrier};
    if (value.origin == Origin::kExternal && value.summary)
      return earlier_self(spot, value.summary->digest);
    return std::nullopt;
  }

  void trace_back(Spot spot, const Infection::Harm& harm) {
    std::vector<ChainLink>& chain = result_.chain;
    const Step& harmed = load(spot.step, spot.rank).step;
    chain.push_back({place_of(harmed, harm.call),
                     fmt::format("It reaches {}, which holds {}.", harm.what,
                                 count_non_finite(harmed, harm.value)),
                     {},
                     0});
    result_.summary = fmt::format("NaN or Inf reaches {} in step {}.", harm.what, spot.step);
    for (std::set<Spot> visited{spot};;) {
      const std::optional<Spot> carrier = carrier_of(spot, visited);
      const bool is_birth = !carrier || !visited.insert(*carrier).second;
      const bool came_as_nan =
          !is_birth &&
          load(carrier->step, carrier->rank).state(carrier->value) != Infection::State::kInf;
      const Infection& infection = load(spot.step, spot.rank);
      const CallId call = call_of(infection, spot.value);
      const bool is_made = infection.step.values[spot.value].producer != 0;
      if (is_birth ||
          (is_made && !came_as_nan && infection.state(spot.value) == Infection::State::kNan &&
           carrier->rank == spot.rank)) {
        chain.push_back({place_of(infection.step, call), describe_birth(infection, spot.value),
                         is_made ? describe_operands(infection.step, infection.step.calls[call])
                                 : std::vector<std::string>{},
                         0});
      } else if (carrier->rank != spot.rank) {
        chain.push_back({place_of(infection.step, call),
                         fmt::format("It spreads from rank {}.", carrier->rank),
                         {},
                         0});
      } else if (is_made) {
        ++chain.back().passed_before;
      }
      if (is_birth) {
        const bool is_input = !is_made && infection.flow.state_of(spot.value) == 0 &&
                              infection.step.values[spot.value].origin == Origin::kExternal;
        keeps_operands_ = std::ranges::all_of(infection.step.calls[call].outputs, [&](auto& slot) {
          return slot.value == 0 || infection.step.content_of(slot.value).data != nullptr;
        });
        if (is_input) chain.back().place.phase = Phase::kInput;
        if (!is_made && infection.flow.state_of(spot.value) != 0) note_unrecorded_past(spot);
        break;
      }
      spot = *carrier;
    }
    std::ranges::reverse(chain);
    blame_birth();
  }

  void note_unrecorded_past(Spot spot) {
    if (spot.step == 0 || run_.traces().at(spot.rank).has_step(spot.step - 1)) return;
    result_.advice.push_back(fmt::format(
        "It was born before step {}, in a step that the run does not have. Record earlier steps, "
        "or keep more of them.",
        spot.step));
  }

  void blame_birth() {
    const ChainLink& birth = result_.chain.front();
    Finding& culprit = result_.culprit.emplace();
    culprit.place = birth.place;
    culprit.cause = Cause::kNonFinite;
    culprit.reason = birth.event;
    for (const ChainLink& link : result_.chain) {
      culprit.victims += link.passed_before;
      if (&link == &birth || link.operands.empty()) continue;
      culprit.reason +=
          fmt::format(" {}{} turns that into NaN.", describe(link.place),
                      link.place.node.empty() ? "" : fmt::format(" ({})", link.place.node));
    }
    result_.advice.push_back(
        fmt::format("See the call: numprobe show {} --step {} --rank {} --call {}",
                    shell_word(result_.run), birth.place.step, birth.place.rank, birth.place.call));
    if (!keeps_operands_)
      result_.advice.emplace_back("To keep its whole operands, record with --keep-nonfinite 1.");
  }

  const Run& run_;
  NanSearch& result_;
  std::unique_ptr<Infection> loaded_;
  std::vector<int64_t> skipped_steps_;
  bool is_whole_ = true;
  bool keeps_operands_ = false;
  int64_t masks_ = 0;
  int64_t harmless_ = 0;
  std::string first_harmless_;
};

}  // namespace

std::string_view to_string(NanVerdict verdict) {
  constexpr std::array kNames{"clean", "found", "inconclusive"};
  return kNames[static_cast<size_t>(verdict)];
}

NanScans scan_for_nan(const Run& run, const std::vector<int64_t>& steps,
                      const std::vector<int64_t>& ranks) {
  NanScans scans;
  std::vector<NanScans::pointer> slots;
  for (const int64_t number : steps) {
    for (const int64_t rank : ranks) {
      const std::pair key(number, static_cast<int>(rank));
      if (run.traces().at(key.second).has_step(number))
        slots.push_back(&*scans.try_emplace(key).first);
    }
  }
  in_parallel(*make_thread_pool(run.steps_at_once() == 1 ? 1 : 0), slots.size(), [&](size_t i) {
    slots[i]->second =
        scan_step(run.traces().at(slots[i]->first.second).load(slots[i]->first.first));
  });
  return scans;
}

NanSearch find_nan(const std::filesystem::path& path, const NumberSet& steps,
                   const Progress& progress) {
  const Run run = open_run(path, {steps, {}});
  return find_nan(run, steps, progress, [&](const std::vector<int64_t>& some) {
    return scan_for_nan(run, some, run.ranks());
  });
}

NanSearch find_nan(const Run& run, const NumberSet& steps, const Progress& progress,
                   const NanScanner& scan) {
  NanSearch result;
  result.run = run.path().string();
  result.ranks = std::ssize(run.traces());

  if (const std::string_view selection = run.first().fact("selection"); !selection.empty()) {
    result.notes.push_back(fmt::format("{} holds only a selection ({}).", result.run, selection));
  }
  Searcher searcher(run, result);
  const std::vector<int64_t> numbers = run.steps();
  const size_t at_once = (run.steps_at_once() + run.traces().size() - 1) / run.traces().size();
  for (size_t i = 0; i < numbers.size() && !result.culprit;) {
    std::vector<int64_t> some;
    for (; i < numbers.size() && some.size() < at_once; ++i) {
      if (steps.contains(numbers[i])) some.push_back(numbers[i]);
    }
    const NanScans scans = scan(some);
    for (size_t k = 0; k < some.size() && !searcher.search(some[k], scans);) ++k;
    if (progress) progress(static_cast<double>(i) / static_cast<double>(numbers.size()));
  }
  const std::vector<std::string> caveats = run.caveats();
  result.notes.insert(result.notes.begin(), caveats.begin(), caveats.end());
  searcher.add_notes();
  const bool is_cut_off = std::ranges::any_of(run.traces(), [&](const auto& item) {
    const std::vector<int64_t> own = item.second.steps();
    return !item.second.interruption().empty() && (own.empty() || steps.contains(own.back()));
  });
  if (result.culprit) {
    result.verdict = NanVerdict::kFound;
  } else if (result.values == 0 && !is_cut_off) {
    result.summary = result.steps > 0
                         ? "The chosen steps hold no values."
                         : fmt::format("The chosen steps hold no values (the run has steps {}).",
                                       format_ranges(numbers));
  } else if (is_cut_off || !searcher.is_whole() || !run.missing_ranks().empty()) {
    result.summary =
        "No NaN or Inf reaches a result in what was recorded, but part of the run is missing.";
  } else {
    result.verdict = NanVerdict::kClean;
    result.summary = "No NaN or Inf reaches a result.";
  }
  return result;
}

}  // namespace numprobe
