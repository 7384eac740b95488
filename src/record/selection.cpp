#include "record/selection.h"

#include <algorithm>
#include <charconv>

#include "trace/following.h"

namespace numprobe {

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
      is_for_follow_(options.for_follow),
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
  const bool is_followed =
      concerns_parameter(call.kind) || (call.kind == CallKind::kModule && call.forward == 0);
  return tensors_.matches(call, alias) || call.kind == CallKind::kSaved ||
         call.name == kResultGradient || (is_for_follow_ && is_followed);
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
