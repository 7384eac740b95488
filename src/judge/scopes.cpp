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

}  // namespace numprobe
