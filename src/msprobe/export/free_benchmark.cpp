#include "msprobe/export/free_benchmark.h"

#include <algorithm>
#include <map>

#include "base/sheet_file.h"
#include "graph/data_flow.h"
#include "msprobe/export/dtype_text.h"

namespace numprobe {
namespace {

// An API's operators follow it in the trace, and their stacks lead through its own.
bool runs_within(const Step& step, CallId operation, CallId api) {
  StackId stack = step.calls[operation].stack;
  while (stack != 0 && stack != step.calls[api].stack) stack = step.frames[stack].caller;
  return stack == step.calls[api].stack;
}

}  // namespace

void write_free_benchmark(const std::filesystem::path& path, const Step& step,
                          const std::vector<Reaction>& reactions, const StepEntries& all,
                          const std::vector<const Entry*>& chosen, const DumpConfig& config,
                          bool is_mindspore) {
  std::map<CallId, const Entry*> apis;
  for (const Entry& entry : all.entries) {
    if (entry.type == Entry::Type::kForward) apis[entry.call] = &entry;
  }
  std::map<CallId, Reaction> worst;  // By the API's call.
  for (const Reaction& reaction : reactions) {
    const CallId forward = forward_of(step, reaction.call);
    const auto next = apis.upper_bound(forward);
    if (reaction.score <= reaction.threshold || next == apis.begin()) continue;
    const auto api = std::prev(next);
    if (!runs_within(step, forward, api->first)) continue;
    const bool is_chosen = std::ranges::any_of(chosen, [&](const Entry* entry) {
      return entry == api->second || step.calls[entry->call].forward == api->first;
    });
    if (is_chosen && reaction.score > worst[api->first].score) worst[api->first] = reaction;
  }
  if (worst.empty() || config.fixes) return;
  const auto file = SheetFile::create_csv(path, {"rank", "pert_mode", "stage", "step", "api_name",
                                                 "max_rel", "dtype", "shape", "output_index"});
  for (const auto& [call, reaction] : worst) {
    std::vector<const Slot*> results = tensors_in(step.calls[reaction.call].outputs);
    std::erase_if(results,
                  [&](const Slot* slot) { return !is_inexact(step.values[slot->value].dtype); });
    const Value& result = step.values[reaction.output < std::ssize(results)
                                          ? results[static_cast<size_t>(reaction.output)]->value
                                          : 0];
    const std::vector<Cell> row{{std::to_string(step.rank)},
                                {config.pert_mode},
                                {config.perturbs_backward ? "backward" : "forward"},
                                {std::to_string(step.number)},
                                {apis[call]->name},
                                Cell::of(reaction.change_out),
                                {dtype_text(result.dtype, is_mindspore)},
                                {to_string(Scalar(result.shape()))},
                                {std::to_string(reaction.output)}};
    file->add_row(row);
  }
  file->finish();
}

}  // namespace numprobe
