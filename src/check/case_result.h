// What the check of one case came to. As a line of JSON it goes from a worker into the journal.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "check/kernel_judge.h"

namespace numprobe {

// The figures of one result, in the order of figures.h.
struct ResultFigures {
  std::string reference_dtype;
  std::string dtype;
  std::string shape;
  std::vector<double> numbers;
  bool is_flawed = false;
};

// The node of a compiled region at which a flaw shows.
struct GuiltyNode {
  std::string op;
  std::string module;  // From the module that encloses the region.
  Source source;
};

struct CaseResult {
  std::string task;     // "rank step call".
  std::string skipped;  // The reason; empty if it was checked.
  std::optional<Flaw> flaw;
  bool judged_recorded = false;
  bool is_own_reference = false;  // The reference ran the user's kernel too, in a wider type.
  std::string script;             // That reproduces the flaw.
  std::vector<ResultFigures> figures;
  std::optional<GuiltyNode> node{};

  [[nodiscard]] std::string line() const;
  // Nothing for a line that is cut off or no outcome.
  static std::optional<CaseResult> parse(std::string_view line);
};

}  // namespace numprobe
