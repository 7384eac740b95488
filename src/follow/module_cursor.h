#pragma once

#include <map>
#include <set>
#include <vector>

#include "follow/golden_step.h"
#include "follow/live_step.h"
#include "match/pairing.h"

namespace numprobe {

// Finds the golden call for each call of a module while it begins. The matcher needs whole trees,
// so it pairs the model's modules once a step, and the calls of paired modules then pair in order.
class ModuleCursor {
 public:
  // An open call, or the step itself for 0.
  using Scope = size_t;

  ModuleCursor(const GoldenStep& golden, ModuleNames names)
      : golden_(golden), names_(std::move(names)) {}

  // `model` is of step_of_model().
  Pairing pair_model(const Graph& model);

  // `outer` itself if the call has no partner. `call` is of step_of_call(), with the inputs.
  Scope enter(Scope outer, const LiveModule& module, const Graph& call, bool is_recomputed);
  [[nodiscard]] CallId partner_of(Scope scope) const { return scopes_.at(scope).partner; }

  // The next of the scope's draws and choices that suits; 0 if there is none.
  CallId next_operator(Scope scope, const std::function<bool(CallId)>& suits);

 private:
  struct Open {
    CallId partner = 0;
    std::set<CallId> taken{};
    CallId last = partner;  // The latest call inside that was paired.
  };

  [[nodiscard]] CallId next_by_path(const Open& outer, std::span<const CallId> calls) const;
  [[nodiscard]] CallId next_by_class(const Open& outer, std::string_view type) const;
  [[nodiscard]] CallId nearest(std::span<const CallId> calls, const Graph& call) const;

  const GoldenStep& golden_;
  ModuleNames names_;
  std::set<std::string, std::less<>> paired_targets_;
  std::set<std::string_view> paired_goldens_;
  std::vector<Open> scopes_{1};
};

}  // namespace numprobe
