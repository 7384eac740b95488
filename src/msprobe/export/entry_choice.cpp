#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "base/text.h"
#include "msprobe/export/entries.h"

namespace numprobe {
namespace {

// clang-format off
// They only move, cast or make numbers. The risk level FOCUS leaves them out.
constexpr std::string_view kLowRiskApis =
    " __bool__ align_as align_to arange atleast_1d atleast_2d atleast_3d bfloat16 bool byte cat cfloat char chunk "
    "clamp clone column_stack concat concatenate diag diag_embed diagflat double dsplit dstack expand expand_as eye "
    "flatten float full full_like half hsplit hstack identity int linspace logspace long moveaxis movedim numpy ones "
    "permute ravel repeat repeat_interleave reshape reshape_as row_stack split split_with_sizes squeeze stack stride "
    "swapaxes swapdims tensor_split tile to transpose tril tril_indices triu triu_indices type_as unbind unflatten "
    "unfold unsafe_chunk unsafe_split unsafe_split_with_sizes unsqueeze view view_as vsplit vstack zeros ";
// The risk level CORE keeps the APIs with one of these in their name.
constexpr std::array<std::string_view, 15> kCore{
    "matmul", "mm", "addmv", "addr", "linear", "conv", "batch_norm", "layer_norm", "group_norm", "instance_norm",
    "rms_norm", "embedding", "attention", "_fused_adam", "Distributed."};
// clang-format on

bool is_risky(std::string_view api, std::string_view risk_level) {
  if (risk_level == "FOCUS") {
    return kLowRiskApis.find(fmt::format(" {} ", api.substr(api.find('.') + 1))) ==
           std::string_view::npos;
  }
  return risk_level == "ALL" || std::ranges::any_of(kCore, [&](std::string_view part) {
           return part == "mm" ? api.ends_with("mm") || api.ends_with("mm_")
                               : api.find(part) != std::string_view::npos;
         });
}

// The entries from the beginning of the first to the end of the last. A module's entry comes after
// those inside it.
std::vector<bool> within_scope(const std::vector<Entry>& entries,
                               const std::vector<std::string>& scope) {
  std::vector<bool> is_within(entries.size(), scope.empty());
  if (scope.empty()) return is_within;
  const auto first = std::ranges::find(entries, scope.front(), &Entry::name);
  const auto last = std::ranges::find(first, entries.end(), scope.back(), &Entry::name);
  if (first == entries.end()) return is_within;
  for (auto entry = entries.begin(); entry != entries.end() && entry <= last; ++entry) {
    const bool is_inside_first = first->type == Entry::Type::kForward && entry->call > first->call;
    is_within[static_cast<size_t>(entry - entries.begin())] = entry >= first || is_inside_first;
  }
  return is_within;
}

}  // namespace

std::vector<const Entry*> chosen_entries(const StepEntries& step, const DumpConfig& config) {
  const std::vector<bool> is_within = within_scope(step.entries, config.scope);
  std::unordered_map<std::string_view, std::string_view> parents;
  for (const Entry& entry : step.entries) parents[entry.name] = entry.parent;
  const auto is_listed = [&](std::string_view name) {
    for (; !name.empty(); name = config.level == "mix" ? parents[name] : "") {
      if (contains_any(name, config.list)) return true;
    }
    return config.list.empty();
  };
  const bool goes_by_risk = config.scope.empty() && config.list.empty();
  std::vector<const Entry*> chosen;
  for (size_t i = 0; i < step.entries.size(); ++i) {
    const Entry& entry = step.entries[i];
    const bool has_direction =
        entry.type == Entry::Type::kForward ? config.forward : config.backward;
    if (entry.type == Entry::Type::kDebug ||
        (has_direction && is_within[i] && is_listed(entry.name) &&
         (entry.api.empty() || !goes_by_risk || is_risky(entry.api, config.risk_level)))) {
      chosen.push_back(&entry);
    }
  }
  return chosen;
}

}  // namespace numprobe
