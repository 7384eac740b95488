// Whether a kernel's results are as near to the reference as a correct one of their dtype would be.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "check/accuracy.h"
#include "check/case.h"
#include "graph/operator_rule.h"

namespace numprobe {

struct LabelledTensor {
  std::string label;
  TensorView view;
};
using Results = std::vector<LabelledTensor>;

const TensorView* find_result(const Results& results, std::string_view label);

struct Flaw {
  Cause cause = Cause::kNumerics;
  std::string reason;
  std::string label;            // Of the result.
  std::optional<double> error;  // Relative.
  std::optional<double> limit;
};

inline Flaw flaw_of(Cause cause, std::string reason) {
  return {cause, std::move(reason), "", {}, {}};
}

class KernelJudge {
 public:
  KernelJudge(const ReplayCase& replayed, Workers& workers);

  // The share by which a correct kernel may be taken to move its inputs.
  [[nodiscard]] double working_roundoff() const { return working_; }

  // `nudged` are the references for inputs that were moved so. They show how the call amplifies
  // rounding, and can only widen the tolerance: without them a flaw may be a false alarm.
  [[nodiscard]] std::optional<Flaw> judge(const Results& results, const Results& reference,
                                          const std::vector<Results>& nudged) const;

  // For two runs on the same inputs.
  [[nodiscard]] std::optional<Flaw> judge_repeat(const Results& first, const Results& second) const;

 private:
  [[nodiscard]] bool is_scratch(const Results& results, const std::string& label) const;
  [[nodiscard]] std::optional<Flaw> judge_numbers(const Accuracy& found, const Accuracy& spread,
                                                  DType dtype) const;
  [[nodiscard]] std::optional<Flaw> judge_draws(const TensorView& result,
                                                const TensorView& reference) const;

  const ReplayCase& case_;
  Workers& workers_;
  OperatorKind kind_;
  double working_ = 0;
  double margin_ = 0;       // How many times the working roundoff an error may be.
  double least_scale_ = 0;  // For results that are differences of larger terms.
};

}  // namespace numprobe
