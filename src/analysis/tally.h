#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "analysis/blame/ruling.h"
#include "analysis/comparison.h"

namespace numprobe {

// Gathers what the steps and ranks of a comparison show, in bounded memory.
class Tally {
 public:
  Tally(Comparison& result, bool list_calls) : result_(result), list_calls_(list_calls) {}

  void add(const Evidence& evidence, const Charges& charges, const Ruling& ruling);

  // Ranks the culprits of all ranks of the step: an error cannot cross ranks before a collective.
  void end_step();

  // Writes the notes.
  void finish();

  [[nodiscard]] bool has_common_work() const { return paired_work_ > 0; }
  // Both runs have parameters, and none of them could be held against another.
  [[nodiscard]] bool are_other_models() const {
    return both_have_parameters_ && !has_common_parameter_;
  }
  // Why agreement so far does not prove that the runs agree; empty if it does.
  [[nodiscard]] const std::string& doubt() const { return doubt_; }
  // The result that came nearest to its limit without passing it, and how near.
  [[nodiscard]] const std::optional<MeasuredCall>& closest_call() const { return closest_call_; }

 private:
  struct Counted {
    int64_t count = 0;
    std::string first;

    void add(const std::string& example) {
      if (count++ == 0) first = example;
    }
  };

  struct Candidate {
    std::pair<int64_t, ValueId> order;  // Collectives before it, and its moment on its rank.
    bool may_be_victim;                 // Of a culprit on another rank.
    Finding finding;
  };

  void add_coverage(const Evidence& evidence);
  void add_links(const Evidence& evidence, const Charges& charges);
  void add_remarks(const Evidence& evidence, const Charges& charges, const Ruling& ruling);
  void doubt_boundary(const Step& step, const Link& link, double limit);
  void add_rough(const Evidence& evidence, const Link& link);
  void add_largest(const Evidence& evidence);
  void add_resized(const Evidence& evidence);

  Comparison& result_;
  bool list_calls_;
  std::vector<Candidate> step_findings_;
  std::map<std::tuple<Cause, Phase, std::string, std::string>, size_t> known_;
  std::optional<MeasuredCall> closest_call_;
  int64_t paired_work_ = 0;
  std::string doubt_;
  Counted ties_;
  Counted unjudged_;
  Counted regions_;
  Counted graphs_;
  Counted by_statistics_;
  Counted altered_;
  Counted unpaired_state_;
  Counted resized_;
  Counted coarse_angles_;
  bool trains_other_parameters_ = false;
  bool both_have_parameters_ = false;
  bool has_common_parameter_ = false;
};

}  // namespace numprobe
