#include "trace/name_patterns.h"

#include <fnmatch.h>

#include <algorithm>

namespace numprobe {
namespace {

bool matches_path(const std::string& pattern, std::string_view path) {
  return std::ranges::any_of(paths_around(path), [&](std::string_view around) {
    return matches_pattern(pattern, around);
  });
}

}  // namespace

bool matches_pattern(const std::string& pattern, std::string_view text) {
  return pattern == text || fnmatch(pattern.c_str(), std::string(text).c_str(), 0) == 0;
}

bool matches_name(const std::string& pattern, std::string_view name) {
  return matches_pattern(pattern, name) ||
         matches_pattern(pattern, name.substr(name.find('.') + 1));
}

bool NamePatterns::matches(const Call& call, std::string_view alias) {
  if (empty()) return false;
  if (concerns_parameter(call.kind)) return matches(qualified_name(call), {});
  return matches(call.module, call.name) || (!alias.empty() && matches(call.module, alias));
}

NamePatterns::NamePatterns(const std::vector<std::string>& patterns) {
  for (const std::string& text : patterns) patterns_.push_back({text});
}

bool NamePatterns::matches(std::string_view module, std::string_view name) {
  key_.assign(module).append(1, '\n').append(name);
  const auto [answer, is_new] = answers_.try_emplace(key_, false);
  if (!is_new) return answer->second;
  for (Pattern& pattern : patterns_) {
    if (matches_path(pattern.text, module) || matches_name(pattern.text, name)) {
      answer->second = pattern.used = true;
    }
  }
  return answer->second;
}

std::vector<std::string> NamePatterns::unused() const {
  std::vector<std::string> unused;
  for (const Pattern& pattern : patterns_) {
    if (!pattern.used) unused.push_back(pattern.text);
  }
  return unused;
}

}  // namespace numprobe
