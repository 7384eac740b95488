#pragma once

#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/data_flow.h"
#include "trace/name_patterns.h"

namespace numprobe {

// "args.0" for the first of the list "args", as adapters name a tensor.
std::string dotted_label(const Slot& slot);

// One step of the golden run, indexed for a run that follows it. Its tensors stay mapped.
class GoldenStep {
 public:
  GoldenStep(Step loaded, std::shared_ptr<const Operators> operators);

  // These are in the order in which they ran, and leave out what was recomputed.
  [[nodiscard]] std::span<const CallId> calls_of_module(std::string_view path) const;
  [[nodiscard]] std::span<const CallId> calls_of_parameter(CallKind kind,
                                                           const std::string& name) const;
  // Whether modules below this path were called, and it was not, as a list of layers is not.
  [[nodiscard]] bool is_container(std::string_view path) const {
    return around_modules_.contains(path) && !modules_.contains(path);
  }
  // Operators that draw random numbers, or choose indices along with their values.
  [[nodiscard]] std::span<const CallId> draws_and_choices() const { return draws_and_choices_; }

  // One past the last call inside a module's. For 0, past the step's.
  [[nodiscard]] CallId end_of(CallId module) const { return ends_[module]; }

  // One for each backward pass. None if the module also takes or uses the result: its gradient then
  // has terms that it lacks in a run that returns a cast or a copy.
  [[nodiscard]] std::span<const ValueId> gradients_of(CallId module, const Slot& result) const;

  // Whether the value lies in memory that was there before the step,
  [[nodiscard]] bool is_given(ValueId value) const;
  // and whether an operator writes to that memory, as to a cache.
  [[nodiscard]] bool is_written(ValueId value) const { return written_.contains(root_of(value)); }

  // The values that the inputs of matching modules are made from: the nearest results of modules,
  // and parameters. The backward of a matching module changes the gradients of just these.
  [[nodiscard]] std::unordered_set<ValueId> values_before(NamePatterns& modules) const;

  const Graph graph;

 private:
  void index(CallId id, std::span<const CallId> originals);
  [[nodiscard]] ValueId root_of(ValueId value) const;

  DataFlow flow_{graph};
  std::vector<CallId> ends_;
  std::unordered_map<std::string_view, std::vector<CallId>> modules_;
  std::unordered_set<std::string_view> around_modules_;
  std::map<std::pair<CallKind, std::string>, std::vector<CallId>> parameters_;
  std::map<std::pair<CallId, std::string>, std::vector<ValueId>> gradients_;
  std::vector<CallId> draws_and_choices_;
  std::unordered_set<ValueId> results_;
  std::unordered_set<ValueId> written_;
};

}  // namespace numprobe
