#include "judge/scopes.h"

#include <set>

#include "trace/name_patterns.h"

namespace numprobe {

std::vector<bool> calls_within(const Step& step, const std::vector<std::string>& patterns) {
  NamePatterns names(patterns);
  std::vector<bool> within(step.calls.size());
  std::set<std::string_view> modules;
  for (CallId id = 1; id < step.call_end() && !names.empty(); ++id) {
    const Call& call = step.calls[id];
    within[id] = names.matches(call) || within[call.parent] || within[call.forward];
    if (within[id] && call.kind == CallKind::kModule) modules.insert(call.module);
  }
  for (CallId id = 1; id < step.call_end() && !modules.empty(); ++id) {
    if (concerns_parameter(step.calls[id].kind) && modules.contains(step.calls[id].module))
      within[id] = true;
  }
  return within;
}

CallId maker_of(const Graph& step, const DataFlow& flow, ValueId value) {
  while (step.values[value].producer == 0 && flow.state_of(value) == 0 &&
         !flow.sources(value).empty())
    value = flow.sources(value).back();
  return flow.state_of(value) != 0 ? flow.state_of(value) : step.values[value].producer;
}

std::vector<bool> calls_within_either(Sides sides, const Pairing& pairing,
                                      const std::string& pattern) {
  std::vector<bool> within = calls_within(sides.target, {pattern});
  const auto is_exported = [](const Call& call) { return call.has(kFromMetadata); };
  if (std::ranges::none_of(sides.target.calls, is_exported)) return within;
  const std::vector<bool> in_golden = calls_within(sides.golden, {pattern});
  std::vector<std::string> modules;
  for (CallId id = 1; id < sides.target.call_end(); ++id) {
    const Call& call = sides.target.calls[id];
    if (is_exported(call) && !within[id] && !call.module.empty() && pairing.golden_of[id] != 0 &&
        in_golden[pairing.golden_of[id]])
      modules.emplace_back(call.module);
  }
  modules.push_back(pattern);
  return calls_within(sides.target, modules);
}

}  // namespace numprobe
