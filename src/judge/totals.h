#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "judge/blame.h"
#include "judge/own_errors.h"
#include "judge/run_comparison.h"

namespace numprobe {

// What a comparison shows, in bounded memory. Each step of each rank is counted into totals of its
// own, on any thread or machine, and those are merged in order.
class Totals {
 public:
  void count(const StepDiff& diff, const Assessment& assessment, const Audit& audit,
             const Blame& blame, bool lists_calls, bool is_first_step);
  void merge(int64_t step, Totals&& part);
  // Writes the last culprits and the notes.
  void finish();

  auto fields() {
    return std::tie(result.coverage, result.calls, used_mappings, unaccounted, largest,
                    numbers_differ, step_findings_, nearest_to_limit_, paired_work_, doubt_,
                    is_resized_, ties_, regions_, graphs_, by_statistics_, by_norm_, altered_,
                    unpaired_state_, resized_, trains_other_parameters_, both_have_parameters_,
                    has_common_parameter_, has_unfinished_step_, has_other_shapes_, own_errors,
                    substituted, used_patterns, is_followed_);
  }

  RunComparison result;
  std::map<std::string, std::string> used_mappings;
  // As in Audit, over all steps and ranks.
  std::optional<AuditedOutcome> unaccounted;
  std::optional<AuditedOutcome> largest;
  bool numbers_differ = false;
  OwnErrors own_errors;
  std::map<std::string, Finding> substituted;  // The first culprit in each such module.
  std::map<std::string, bool> used_patterns;   // Of `tolerate` and `substitute`.

  [[nodiscard]] bool has_unfinished_step() const { return has_unfinished_step_; }
  [[nodiscard]] bool has_common_work() const { return paired_work_ > 0; }
  [[nodiscard]] bool has_other_batches() const { return resized_.count > 0; }
  [[nodiscard]] bool has_other_shapes() const { return has_other_shapes_; }
  // Both runs have parameters, and none of them could be held against another.
  [[nodiscard]] bool are_other_models() const {
    return both_have_parameters_ && !has_common_parameter_;
  }
  // Why agreement so far does not prove that the runs agree; empty if it does.
  [[nodiscard]] const std::string& doubt() const { return doubt_; }
  // The result that came nearest to its limit without passing it, and how near.
  [[nodiscard]] const std::optional<MeasuredCall>& nearest_to_limit() const {
    return nearest_to_limit_;
  }

 private:
  struct Counted {
    int64_t count = 0;
    std::string first;

    void add(const std::string& example) {
      if (count++ == 0) first = example;
    }
    auto fields() { return std::tie(count, first); }
  };

  struct Candidate {
    std::pair<int64_t, ValueId> order;  // Collectives before it, and its moment on its rank.
    bool may_be_victim = false;         // Of a culprit on another rank.
    Finding finding;

    auto fields() { return std::tie(order, may_be_victim, finding); }
  };

  // Ranks the culprits of all ranks of the step: an error cannot cross ranks before a collective.
  void end_step();
  void add_coverage(const StepDiff& diff);
  void add_links(const StepDiff& diff, const Assessment& assessment);
  void add_remarks(const StepDiff& diff, const Assessment& assessment, const Blame& blame);

  void add_rough(const StepDiff& diff, const Link& link);

  void add_following(const StepDiff& diff, const Audit& audit, const Blame& blame);
  void add_resized(const StepDiff& diff);

  bool list_calls_ = false;
  bool is_first_step_ = false;
  int64_t step_ = 0;
  std::vector<Candidate> step_findings_;
  using Key = std::tuple<Cause, Phase, std::string, std::string>;
  std::map<Key, size_t> known_;
  std::optional<MeasuredCall> nearest_to_limit_;
  int64_t paired_work_ = 0;
  std::string doubt_;

  bool is_followed_ = false;
  bool is_resized_ = false;
  bool has_other_shapes_ = false;  // In the inputs or outputs of paired modules.
  bool has_unfinished_step_ = false;
  Counted ties_;

  Counted regions_;
  Counted graphs_;
  Counted by_statistics_;
  Counted altered_;
  Counted unpaired_state_;
  Counted resized_;
  Counted by_norm_;
  bool trains_other_parameters_ = false;
  bool both_have_parameters_ = false;
  bool has_common_parameter_ = false;
};

}  // namespace numprobe
