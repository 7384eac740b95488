#include "follow/golden_run.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/shell_word.h"
#include "base/text.h"
#include "trace/following.h"

namespace numprobe {
namespace {

Error refusal(const std::filesystem::path& golden, std::string_view problem) {
  return Error(fmt::format(
      "Cannot follow {}: {}. Record the golden run with for_follow=True, or: numprobe run "
      "--for-follow --overwrite -o {} -- ...",
      golden.string(), problem, shell_word(golden.string())));
}

bool has_kept_result(const Step& step, const Call& call) {
  return call.kind == CallKind::kModule && std::ranges::any_of(call.outputs, [&](const Slot& slot) {
           return is_inexact(step.values[slot.value].dtype) &&
                  step.content_of(slot.value).data != nullptr;
         });
}

}  // namespace

Run open_golden(const RecordOptions& options, const std::filesystem::path& output) {
  Run golden(options.follow);
  std::error_code ignored;
  if (std::filesystem::equivalent(golden.first().path().parent_path(), output, ignored))
    throw Error("A run cannot follow itself. Record it into another folder.");
  if (!golden.first().fact(kFollowFact).empty())
    throw refusal(golden.path(), "it followed another run itself");
  std::vector<int64_t> steps = golden.first().steps();
  std::erase_if(steps, [&](int64_t step) { return !options.steps.contains(step); });
  if (steps.empty()) throw refusal(golden.path(), "it has none of the steps to record");
  const Step step = golden.first().load(steps.front());
  if (std::ranges::none_of(step.calls, [&](auto& call) { return has_kept_result(step, call); }))
    throw refusal(golden.path(), "it kept no tensors of modules");
  return golden;
}

const Trace& golden_trace(const Run& golden, Process process) {
  if (const auto same = golden.traces().find(process.rank); same != golden.traces().end())
    return same->second;
  if (golden.first().process().world_size == process.world_size)
    throw refusal(golden.path(), fmt::format("it lacks rank {}", process.rank));
  return golden.traces().begin()->second;
}

// Names tell nothing, as a port may change all. Fused, quantised or resized layers leave most of
// the tensors or most of the elements as they were.
void check_model(const Trace& golden, std::span<const int64_t> sizes) {
  if (!golden.has_steps()) return;
  const Step step = golden.load(golden.steps().front());
  std::multiset<int64_t> golden_sizes;
  for (const Call& call : step.calls) {
    if (!call.is_state() || call.phase != Phase::kForward || call.outputs.empty()) continue;
    golden_sizes.insert(element_count(step.values[call.outputs[0].value].shape()));
  }
  int64_t tensors = 0;
  int64_t shared_tensors = 0;
  int64_t elements = 0;
  int64_t shared_elements = 0;
  for (const int64_t size : sizes) {
    if (size <= 1) continue;
    const auto same = golden_sizes.find(size);
    ++tensors;
    elements += size;
    if (same == golden_sizes.end()) continue;
    golden_sizes.erase(same);
    ++shared_tensors;
    shared_elements += size;
  }
  if (2 * shared_tensors > tensors || 2 * shared_elements >= elements) return;
  throw refusal(golden.path().parent_path(),
                fmt::format("it is of another model, with a weight of the same size for only {} "
                            "of this one's {}",
                            shared_tensors, tensors));
}

}  // namespace numprobe
