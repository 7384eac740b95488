#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "graph/data_flow.h"
#include "judge/error_model.h"
#include "judge/step_context.h"

namespace numprobe {

// How far each value of one run is from the other run: measured where it has a counterpart, and
// elsewhere carried forward from the last measurements by the error model.
class ErrorTrack {
 public:
  ErrorTrack(const Graph& step, RunContext run, KernelPrecision kernels);

  // Fills in all errors. A negative entry of `measured` means that there is no measurement.
  void propagate_errors(const std::vector<double>& measured);

  // Which measurements are far above what a run without any fault would show there.
  [[nodiscard]] std::vector<bool> find_wrong(const std::vector<double>& measured) const;

  [[nodiscard]] double error(ValueId value) const { return errors_[value]; }
  // What the value's sources explain, whatever was measured for the value itself.
  [[nodiscard]] double predicted(ValueId value) const { return predicted_[value]; }
  // For a value that was never read, a guess from its sources.
  [[nodiscard]] Magnitude size(ValueId value) const;
  // That of the coarsest arithmetic on the way to the value.
  [[nodiscard]] double roundoff(ValueId value) const { return roundoffs_[value]; }

  [[nodiscard]] std::optional<double> carried(ValueId value) const;

  // An operator's output, ready for the error model but for the errors of the inputs.
  [[nodiscard]] OperatorResult describe(CallId call, const Slot& output) const;

  // The error that a collective's output may have, given what every rank fed into it.
  [[nodiscard]] double collective_error(CallId call, ValueId output) const;

  void feed(CollectiveErrors& collectives) const;
  [[nodiscard]] CarriedErrors carry() const;

  const Graph& step;
  DataFlow flow;

 private:
  [[nodiscard]] double roundoff_inside(std::string_view module) const;
  void find_roundoffs();
  template <typename Choose>
  void sweep(std::vector<double>& errors, bool with_peers, const Choose& choose) const;
  [[nodiscard]] double predict(ValueId id, const std::vector<double>& errors, double ambient) const;
  [[nodiscard]] double predict_assembled(ValueId id, const std::vector<double>& errors) const;
  [[nodiscard]] double predict_unseen(ValueId id, const std::vector<double>& errors,
                                      double ambient) const;

  RunContext run_;
  KernelPrecision kernels_;
  std::unordered_map<CallId, CollectiveKey> collective_keys_;
  std::unordered_map<std::string_view, std::vector<ValueId>> weights_below_;  // By module path.
  std::unordered_map<ValueId, Magnitude> guessed_sizes_;
  std::vector<float> roundoffs_;
  std::vector<double> errors_;
  std::vector<double> predicted_;
};

// Whether work that was not recorded made the value.
inline bool is_unseen(const Step& step, ValueId id) {
  const Value& value = step.values[id];
  return value.origin == Origin::kUnseen ||
         (value.producer != 0 && !step.calls[value.producer].is_operation());
}

// The coarsest type among a call's tensors.
DType coarsest_type(const Graph& step, const Call& call);

}  // namespace numprobe
