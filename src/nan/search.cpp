#include "nan/search.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <set>

#include "base/in_parallel.h"
#include "base/shell_word.h"
#include "graph/data_flow.h"
#include "graph/loss_scale.h"
#include "nan/origin.h"

namespace numprobe {
namespace {

// A value anywhere in the run.
struct ValueRef {
  int64_t step;
  int rank;
  ValueId value;

  auto operator<=>(const ValueRef&) const = default;
};

CallId call_of(const NanPropagation& nans, ValueId value) {
  const Step& step = nans.step;
  if (step.values[value].producer != 0) return step.values[value].producer;
  if (const CallId writer = nans.step.raw_writer_of(value)) return writer;
  const CallId state = nans.flow.state_of(value);
  return state != 0 ? state : nans.flow.first_use(value);
}

NanScan scan_step(Graph step) {
  NanScan scan;
  scan.is_finished = step.finished;
  scan.is_skipped = scaler_skipped(step);
  scan.values = std::ranges::count_if(step.values,
                                      [](const Value& value) { return value.summary != nullptr; });
  if (std::ranges::none_of(step.values, [](const Value& value) {
        return value.summary && value.summary->non_finite() > 0;
      }))
    return scan;
  const NanPropagation nans(std::move(step));
  for (ValueId id = 1; id < nans.step.values.size(); ++id) {
    if (!nans.step.values[id].summary) continue;
    scan.masks += nans.state(id) == NanPropagation::State::kMask ? 1 : 0;
    if (!scan.is_skipped && nans.is_non_finite(id) && scan.harmless++ == 0)
      scan.first_harmless = describe(place_of(nans.step, call_of(nans, id)));
  }
  if (const auto harm = nans.first_harm(scan.is_skipped))
    scan.harm = {harm->value, harm->call, harm->what};
  return scan;
}

class Searcher {
 public:
  Searcher(const Reader& reader, const Run& run, NanSearch& result)
      : run_(run), operators_(reader.operators_of({&run})), result_(result) {}

  // Returns whether the step does harm.
  bool search(int64_t number, const NanScans& scans) {
    std::optional<std::pair<ValueRef, NanPropagation::Harm>> first;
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
  const NanPropagation& load(int64_t step, int rank) {
    if (!loaded_ || loaded_->step.number != step || loaded_->step.rank != rank) {
      loaded_ = std::make_unique<NanPropagation>(Graph(run_.load(rank, step), operators_));
    }
    return *loaded_;
  }

  // The lowest rank's non-finite input to the collective that `key` names.
  std::optional<ValueRef> sender_of(int64_t number, const CollectiveKey& key,
                                    const std::set<ValueRef>& visited) {
    for (const auto& [rank, trace] : run_.traces()) {
      if (!trace.has_step(number) || std::ranges::find(key.first, rank) == key.first.end())
        continue;
      const NanPropagation& nans = load(number, rank);
      std::optional<ValueRef> sender;
      for (const auto& [id, own_key] : collective_keys(nans.step)) {
        for (const Slot& input : nans.step.calls[id].inputs) {
          const ValueRef at{number, rank, input.value};
          if (own_key == key && nans.is_non_finite(input.value) && !visited.contains(at) &&
              (!sender || at < *sender))
            sender = at;
        }
      }
      if (sender) return sender;
    }
    return std::nullopt;
  }

  // The same bits in the step before, such as an optimizer's state.
  std::optional<ValueRef> in_step_before(ValueRef at, uint64_t digest) {
    if (at.step == 0 || !run_.traces().at(at.rank).has_step(at.step - 1)) return std::nullopt;
    const NanPropagation& nans = load(at.step - 1, at.rank);
    for (ValueId id = 1; id < nans.step.values.size(); ++id) {
      const Summary* summary = nans.step.values[id].summary.get();
      if (summary != nullptr && summary->digest == digest && nans.is_non_finite(id))
        return ValueRef{at.step - 1, at.rank, id};
    }
    return std::nullopt;
  }

  std::optional<ValueRef> upstream_of(ValueRef at, const std::set<ValueRef>& visited) {
    const NanPropagation& nans = load(at.step, at.rank);
    const Value& value = nans.step.values[at.value];
    const ValueId upstream = nans.upstream_of(at.value);
    if (upstream != 0 && nans.is_non_finite(upstream)) return ValueRef{at.step, at.rank, upstream};
    if (const CallId collective = nans.flow.collective_of(at.value)) {
      return sender_of(at.step, collective_keys(nans.step).at(collective), visited);
    }
    if (upstream != 0) return ValueRef{at.step, at.rank, upstream};
    if (value.origin == Origin::kExternal && value.summary)
      return in_step_before(at, value.summary->digest);
    return std::nullopt;
  }

  void trace_back(ValueRef at, const NanPropagation::Harm& harm) {
    std::vector<ChainLink>& chain = result_.chain;
    const Step& harmed = load(at.step, at.rank).step;
    chain.push_back({place_of(harmed, harm.call),
                     fmt::format("It reaches {}, which holds {}.", harm.what,
                                 count_non_finite(harmed, harm.value)),
                     {},
                     0});
    result_.summary = fmt::format("NaN or Inf reaches {} in step {}.", harm.what, at.step);
    for (std::set<ValueRef> visited{at};;) {
      const std::optional<ValueRef> upstream = upstream_of(at, visited);
      const bool is_origin = !upstream || !visited.insert(*upstream).second;
      const bool came_as_nan =
          !is_origin && load(upstream->step, upstream->rank).state(upstream->value) !=
                            NanPropagation::State::kInf;
      const NanPropagation& nans = load(at.step, at.rank);
      const CallId call = call_of(nans, at.value);
      const bool is_made = nans.step.values[at.value].producer != 0;
      if (is_origin ||
          (is_made && !came_as_nan && nans.state(at.value) == NanPropagation::State::kNan &&
           upstream->rank == at.rank)) {
        chain.push_back({place_of(nans.step, call), describe_origin(nans, at.value),
                         is_made ? describe_operands(nans.step, nans.step.calls[call])
                                 : std::vector<std::string>{},
                         0});
      } else if (upstream->rank != at.rank) {
        chain.push_back({place_of(nans.step, call),
                         fmt::format("It spreads from rank {}.", upstream->rank),
                         {},
                         0});
      } else if (is_made) {
        ++chain.back().passed_before;
      }
      if (is_origin) {
        const bool is_input = !is_made && nans.flow.state_of(at.value) == 0 &&
                              nans.step.values[at.value].origin == Origin::kExternal;
        keeps_operands_ = std::ranges::all_of(nans.step.calls[call].outputs, [&](auto& slot) {
          return slot.value == 0 || nans.step.content_of(slot.value).data != nullptr;
        });
        if (is_input) chain.back().place.phase = Phase::kInput;
        if (!is_made && nans.flow.state_of(at.value) != 0) note_unrecorded_past(at);
        break;
      }
      at = *upstream;
    }
    std::ranges::reverse(chain);
    blame_origin();
  }

  void note_unrecorded_past(ValueRef at) {
    if (at.step == 0 || run_.traces().at(at.rank).has_step(at.step - 1)) return;
    result_.advice.push_back(fmt::format(
        "It was made before step {}, in a step that the run does not have. Record earlier steps, "
        "or keep more of them.",
        at.step));
  }

  void blame_origin() {
    const ChainLink& origin = result_.chain.front();
    Finding& culprit = result_.culprit.emplace();
    culprit.place = origin.place;
    culprit.cause = Cause::kNonFinite;
    culprit.reason = origin.event;
    for (const ChainLink& link : result_.chain) {
      culprit.victims += link.passed_before;
      if (&link == &origin || link.operands.empty()) continue;
      culprit.reason +=
          fmt::format(" {}{} turns that into NaN.", describe(link.place),
                      link.place.node.empty() ? "" : fmt::format(" ({})", link.place.node));
    }
    result_.advice.push_back(fmt::format(
        "See the call: numprobe show {} --step {} --rank {} --call {}", shell_word(result_.run),
        origin.place.step, origin.place.rank, origin.place.call));
    if (!keeps_operands_)
      result_.advice.emplace_back("To keep its whole operands, record with --keep-nonfinite 1.");
  }

  const Run& run_;
  std::shared_ptr<const Operators> operators_;
  NanSearch& result_;
  std::unique_ptr<NanPropagation> loaded_;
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

NanScans scan_for_nan(const Reader& reader, const Run& run, const std::vector<int64_t>& steps,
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
  const auto operators = reader.operators_of({&run});
  in_parallel(*make_thread_pool(run.steps_at_once() == 1 ? 1 : 0), slots.size(), [&](size_t i) {
    slots[i]->second =
        scan_step({run.load(slots[i]->first.second, slots[i]->first.first), operators});
  });
  return scans;
}

NanSearch find_nan(const Reader& reader, const std::filesystem::path& path, const NumberSet& steps,
                   const Progress& progress) {
  const Run run = reader.open(path, {steps, {}});
  return find_nan(reader, run, steps, progress, [&](const std::vector<int64_t>& some) {
    return scan_for_nan(reader, run, some, run.ranks());
  });
}

NanSearch find_nan(const Reader& reader, const Run& run, const NumberSet& steps,
                   const Progress& progress, const NanScanner& scan) {
  NanSearch result;
  result.run = run.path().string();
  result.ranks = std::ssize(run.traces());

  if (const std::string_view selection = run.first().fact("selection"); !selection.empty()) {
    result.notes.push_back(fmt::format("{} holds only a selection ({}).", result.run, selection));
  }
  Searcher searcher(reader, run, result);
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
