#pragma once

#include <algorithm>
#include <cstdint>
#include <future>
#include <unordered_map>
#include <vector>

#include "judge/error_track.h"
#include "judge/outcomes.h"
#include "judge/step_context.h"
#include "match/arguments.h"
#include "match/pairing.h"

namespace numprobe {

// A golden and a target value that should be equal, because paired calls hold them.
struct Link {
  enum class Role : uint8_t {
    kResult,    // Paired operators made them.
    kState,     // They are a parameter or a buffer.
    kUpdate,    // Paired optimizer updates left them.
    kArrival,   // They reach paired calls after work that is unpaired or was not seen.
    kReplaced,  // The target value is the golden one, cast. The one that it replaced is judged.
  };

  ValueId golden;
  ValueId target;
  Role role;
  bool is_outcome;
  CallId call;  // The target call at which they first meet.
  const Slot* slot;
  Measure measure;

  [[nodiscard]] bool is_output_of(const Call& own) const {
    return std::ranges::any_of(own.outputs, [&](const Slot& output) { return &output == slot; });
  }
};

// Everything that was paired and measured in one step of one rank.
class StepDiff {
 public:
  StepDiff(Sides steps, const ModuleNames& names, const StepContext& known, Workers& workers);

  // Carries the errors through unpaired work. Only now are those of earlier steps and other ranks
  // read.
  void propagate_errors();

  [[nodiscard]] const std::vector<Link>& links() const { return links_; }
  [[nodiscard]] size_t index_of(const Link& link) const {
    return static_cast<size_t>(&link - links_.data());
  }
  [[nodiscard]] const Link* link_of(SlotPair slots) const;

  // The first measured link of a value; null if it has none.
  [[nodiscard]] const Link* golden_link(ValueId value) const { return at(golden_links_[value]); }
  [[nodiscard]] const Link* target_link(ValueId value) const { return at(target_links_[value]); }

  // Where work is regrouped, a target value meets several golden ones. This is the nearest.
  [[nodiscard]] const Link* nearest_link(ValueId value) const { return at(nearest_links_[value]); }

  // The link of a target outcome to its partner; null if it has none.
  [[nodiscard]] const Link* link_of(const Outcome& outcome) const;

  // The target outcome that has this link; null if there is none.
  [[nodiscard]] const Outcome* outcome_of(const Link& link) const;

  // Whether the step before had the target value, with the same bits.
  [[nodiscard]] bool is_carried_over(ValueId value) const {
    return sides.target.values[value].origin == Origin::kExternal &&
           target.carried(value).has_value();
  }

  // By value: whether it was measured, or leads to one that was.
  [[nodiscard]] std::vector<bool> covered_in_golden() const {
    return covered(golden, golden_links_);
  }
  [[nodiscard]] std::vector<bool> covered_in_target() const {
    return covered(target, target_links_);
  }

  // The error of a pair of arguments: measured, or else estimated.
  [[nodiscard]] double error_of(SlotPair slots) const;

  [[nodiscard]] double roundoff(const Link& link) const {
    return std::max(golden.roundoff(link.golden), target.roundoff(link.target));
  }

  // The least limit that a second golden run, or an error that the user tolerates, justifies.
  [[nodiscard]] double noise_limit(const Link& link) const;
  // The relative error that the user tolerates of a target call, or of what made a link's value.
  [[nodiscard]] double tolerated(CallId call) const {
    return tolerated_.empty() ? 0 : tolerated_[call];
  }
  [[nodiscard]] double tolerated(const Link& link) const;

  // Whether a link's error is past `limit`. Under --exact a limit of 0 demands equal bits.
  [[nodiscard]] bool exceeds(const Link& link, double limit) const;

  // For each target value, whether it is far from what a run without any fault would show.
  [[nodiscard]] std::vector<bool> find_wrong() const {
    return target.find_wrong(errors_of(nearest_links_));
  }

  [[nodiscard]] const Call& partner_of(CallId target_call) const {
    return sides.golden.calls[pairing.golden_of[target_call]];
  }

  const Sides sides;
  const StepContext& context;
  const Pairing pairing;
  std::pair<ErrorTrack, ErrorTrack> tracks;
  ErrorTrack& golden = tracks.first;
  ErrorTrack& target = tracks.second;
  const std::vector<Outcome> golden_outcomes =
      outcomes_of(sides.golden, golden.flow, context.both_have_operators);
  const std::vector<Outcome> target_outcomes =
      outcomes_of(sides.target, target.flow, context.both_have_operators);

 private:
  static constexpr uint32_t kNoLink = UINT32_MAX;

  StepDiff(Sides steps, const ModuleNames& names, const StepContext& known, Workers& workers,
           std::future<std::pair<ErrorTrack, ErrorTrack>> coming);

  [[nodiscard]] const Link* at(uint32_t index) const {
    return index == kNoLink ? nullptr : &links_[index];
  }
  [[nodiscard]] uint32_t find_link(SlotPair slots) const;
  [[nodiscard]] std::vector<bool> covered(const ErrorTrack& track,
                                          const std::vector<uint32_t>& links) const;
  void link_results(Workers& workers);
  void link_arrivals(Workers& workers);
  void link_replacements(Workers& workers);
  void find_tolerated();
  void link_outcomes(Workers& workers);
  uint32_t add(SlotPair slots, Link::Role role, CallId call, Workers& workers);
  [[nodiscard]] std::vector<double> errors_of(const std::vector<uint32_t>& links) const;

  std::vector<Link> links_;
  std::vector<uint32_t> first_links_;  // By target value, measured or not.
  std::unordered_map<uint64_t, uint32_t> further_links_;
  std::unordered_map<const Slot*, uint32_t> outcome_links_;
  std::vector<uint32_t> golden_links_;
  std::vector<uint32_t> target_links_;
  std::vector<uint32_t> nearest_links_;
  std::vector<double> tolerated_;
};

}  // namespace numprobe
