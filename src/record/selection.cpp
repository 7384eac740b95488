#include "record/selection.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>

namespace numprobe {
namespace {

bool matches_pattern(const std::string& pattern, std::string_view text) {
  return pattern == text || fnmatch(pattern.c_str(), std::string(text).c_str(), 0) == 0;
}

bool matches_name(const std::string& pattern, std::string_view name) {
  return matches_pattern(pattern, name) ||
         matches_pattern(pattern, name.substr(name.find('.') + 1));
}

bool matches_path(const std::string& pattern, std::string_view path) {
  return std::ranges::any_of(paths_around(path), [&](std::string_view around) {
    return matches_pattern(pattern, around);
  });
}

}  // namespace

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

CallWindow::CallWindow(const std::vector<std::string>& between) {
  for (const std::string& text : between) {
    Bound& bound = bounds_.emplace_back(Bound{text, text, std::nullopt});
    const size_t mark = text.rfind('#');
    if (mark == std::string::npos) continue;
    int64_t occurrence = 0;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data() + mark + 1, end, occurrence).ptr != end) continue;
    bound.pattern.resize(mark);
    bound.occurrence = occurrence;
  }
}

bool CallWindow::Bound::hit_by(const Call& call) {
  const bool named = matches_name(pattern, call.name) ||
                     (call.kind == CallKind::kModule && matches_pattern(pattern, call.module));
  if (!named) return false;
  const int64_t index = seen++;
  if (occurrence.value_or(index) != index) return false;
  used = true;
  return true;
}

bool CallWindow::enter(const Call& call) {
  if (bounds_.empty() || call.has(kRecomputed)) return false;
  if (bounds_[0].hit_by(call)) open_ = true;
  return bounds_[1].hit_by(call) && open_;
}

void CallWindow::next_step() {
  open_ = false;
  for (Bound& bound : bounds_) bound.seen = 0;
}

std::vector<std::string> CallWindow::unused() const {
  std::vector<std::string> unused;
  for (const Bound& bound : bounds_) {
    if (!bound.used) unused.push_back(bound.text);
  }
  return unused;
}

Selection::Selection(const RecordOptions& options)
    : phases_(options.phases),
      include_(options.include),
      exclude_(options.exclude),
      tensors_(options.tensors),
      window_(options.between),
      sharding_(options.sharding),
      sharding_used_(sharding_.size()) {}

bool Selection::records(const Call& call, std::string_view alias) {
  if (call.kind == CallKind::kSaved || call.name == kPerturbationCall) return true;
  if (!call.is_state() && std::ranges::find(phases_, call.phase) == phases_.end()) return false;
  return (include_.empty() || include_.matches(call, alias)) && !exclude_.matches(call, alias);
}

bool Selection::keeps_tensors(const Call& call, std::string_view alias) {
  return tensors_.matches(call, alias) || call.kind == CallKind::kSaved;
}

std::optional<Split> Selection::split_of(std::string_view name) {
  for (size_t i = 0; i < sharding_.size(); ++i) {
    if (!matches_pattern(sharding_[i].pattern, name)) continue;
    sharding_used_[i] = true;
    return sharding_[i].split;
  }
  return std::nullopt;
}

std::vector<std::string> Selection::unused() const {
  std::vector<std::string> unused = window_.unused();
  for (const NamePatterns* patterns : {&include_, &exclude_, &tensors_}) {
    for (std::string& text : patterns->unused()) unused.push_back(std::move(text));
  }
  for (size_t i = 0; i < sharding_.size(); ++i) {
    if (!sharding_used_[i]) unused.push_back(sharding_[i].pattern);
  }
  return unused;
}

}  // namespace numprobe
