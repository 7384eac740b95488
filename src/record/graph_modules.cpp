#include "record/graph_modules.h"

#include <algorithm>

namespace numprobe {

std::pair<CallId, std::string_view> GraphModules::find(std::string_view key, CallId within) const {
  const auto calls = calls_.find(key);
  const auto next_run = std::ranges::upper_bound(runs_, within);
  if (calls == calls_.end() || next_run == runs_.begin()) return {};
  const auto found = std::ranges::lower_bound(calls->second, *std::prev(next_run), {},
                                              [](auto& call) { return call.first; });
  return found == calls->second.end() ? calls->second.back() : *found;
}

std::string_view GraphModules::path_below(std::string_view outer, std::string_view path) {
  if (outer.empty() || path.empty()) return outer.empty() ? path : outer;
  return paths_.keep(std::string(outer).append(".").append(path));
}

}  // namespace numprobe
