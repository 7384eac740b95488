#include "replay/case_reader.h"

#include <algorithm>
#include <ranges>

#include "analysis/vocabulary.h"
#include "import/msprobe/dump_tree.h"
#include "import/msprobe/leaf_values.h"
#include "import/statistics.h"

namespace numprobe {
namespace {

CaseArgument argument_of_leaf(const MsprobeDump& dump, const DumpLeaf& leaf) {
  CaseArgument argument;
  for (const DumpLeaf::Index& index : leaf.path) argument.path.push_back(index.text());
  if (leaf.kind == DumpLeaf::Kind::kScalar) {
    argument.scalar = leaf.type == "slice" ? Setting{"slice" + leaf.value} : scalar_of(leaf);
  } else if (leaf.kind == DumpLeaf::Kind::kTensor) {
    const DType dtype = dtype_spelled(leaf.dtype);
    const std::filesystem::path file = dump.tensor_file(leaf);
    argument.tensor = {
        dtype,
        Layout::row_major(leaf.shape),
        summary_from({leaf.max, leaf.min, leaf.mean, leaf.norm, leaf.md5}, dtype, leaf.shape),
        {},
        std::filesystem::exists(file) ? file : ""};
  }
  return argument;
}

std::string_view obstacle_of(const Call& call, const ReplayCase& replayed) {
  if (call.kind == CallKind::kCollective) return "a collective needs its ranks";
  if (call.name.starts_with("higher_order.") ||
      (call.kind == CallKind::kRegion && !is_api(call.name)))
    return "compiled code";
  if (call.has(kFailed)) return "it raised an exception";
  const bool has_tied_inputs = call.name.ends_with("ctc_loss_backward") ||
                               call.name.ends_with("rnn_layer_backward") ||
                               call.name.find("segment_reduce") != std::string_view::npos;
  if (has_tied_inputs && !replayed.has_kept_inputs())
    return "its inputs must fit each other, and were not kept";
  for (const auto* side : {&replayed.arguments, &replayed.gradients}) {
    for (const CaseArgument& one : *side) {
      if (!one.tensor) continue;
      if (one.tensor->dtype == DType::kOpaque)
        return "an input of a dtype that numprobe cannot read";
      if (!one.tensor->summary && !one.tensor->is_kept() && &one != replayed.arguments.data())
        return "an input was not read";
    }
  }
  return "";
}

}  // namespace

CaseReader::CaseReader(const Run& run, int rank, int64_t number) : step_(run.load(rank, number)) {
  const Trace& trace = run.traces().at(rank);
  kernels_ = kernel_precision_of(trace);
  has_kernels_ = trace.fact("level") == "kernel";
  framework_ = trace.fact("framework").starts_with("MindSpore") ? "mindspore" : "pytorch";
  if (trace.fact("source") != "msprobe") return;
  for (const DumpLocation& location : find_msprobe_dumps(run.path())) {
    if (location.rank == rank && location.step == number)
      dumps_.push_back(read_msprobe_dump(location.file));
  }
  for (const MsprobeDump& dump : dumps_) {
    if (dump.framework == "mindspore") framework_ = dump.framework;
    for (const DumpEntry& entry : dump.entries) entries_[entry.full_name] = {&dump, &entry};
  }
}

std::optional<ReplayCase> CaseReader::read(CallId id) const {
  const Call& call = step_.calls.at(id);
  const bool is_work = call.is_operation() || call.kind == CallKind::kRegion;
  if (!is_work || call.has(kView) || call.has(kAllocates) || call.has(kOutline))
    return std::nullopt;
  if (call.name.starts_with(kDerivativePrefix) && call.outputs.empty()) return std::nullopt;
  ReplayCase replayed;
  replayed.place = place_of(step_, id);
  replayed.kernels = kernels_;
  replayed.name = call.name;
  replayed.flags = call.flags;
  dumps_.empty() ? read_call(call, replayed) : read_entries(call, replayed);
  if (has_kernels_) replayed.obstacle = "a kernel dump lacks the attributes";
  if (replayed.obstacle.empty()) replayed.obstacle = obstacle_of(call, replayed);
  return replayed;
}

CaseArgument CaseReader::argument_of(const Slot& slot) const {
  CaseArgument argument{{}, {}, slot.scalar};
  for (const auto part : slot.name | std::views::split('.'))
    argument.path.emplace_back(part.begin(), part.end());
  if (slot.index > 0) argument.path.push_back(std::to_string(slot.index - 1));
  if (slot.value == 0) return argument;
  const Value& value = step_.values[slot.value];
  argument.tensor = {value.dtype, value.layout, {}, step_.content_of(slot.value), {}};
  if (const Summary* summary = step_.statistics_of(slot.value)) argument.tensor->summary = *summary;
  return argument;
}

void CaseReader::read_call(const Call& call, ReplayCase& into) const {
  const bool is_derivative = call.name.starts_with(kDerivativePrefix);
  const Call& forward = is_derivative ? step_.calls[call.forward] : call;
  if (is_derivative) {
    into.name = forward.name;
    into.flags = forward.flags;
    if (!forward.is_operation() || call.forward == 0)
      into.obstacle = "its forward call was not recorded";
    for (const Slot& slot : call.inputs) {
      if (slot.name == "grad_output" && slot.value != 0)
        into.gradients.push_back(argument_of(slot));
    }
    if (into.gradients.empty()) into.obstacle = "no gradient reached it";
  }
  for (const Slot& slot : forward.inputs) into.arguments.push_back(argument_of(slot));
  for (const Slot& slot : call.outputs) {
    CaseArgument& result = into.results.emplace_back(argument_of(slot));
    if (result.label() == "out") result.path.emplace_back("0");
  }
}

void CaseReader::read_entries(const Call& call, ReplayCase& into) const {
  const bool is_backward = call.kind == CallKind::kRegion && call.phase == Phase::kBackward;
  const auto forward =
      entries_.find(is_backward ? step_.entries[call.forward] : std::string_view(into.place.entry));
  if (forward == entries_.end()) {
    into.obstacle = "its forward call was not recorded";
    return;
  }
  into.flags = step_.calls[is_backward ? call.forward : into.place.call].flags;
  const auto& [dump, entry] = forward->second;
  for (const DumpLeaf& leaf : entry->leaves) {
    if (leaf.side == DumpLeaf::Side::kParameter) continue;
    CaseArgument argument = argument_of_leaf(*dump, leaf);
    if (leaf.side == DumpLeaf::Side::kOutput)
      argument.path.insert(argument.path.begin(), is_backward ? "forward" : "out");
    (leaf.side == DumpLeaf::Side::kOutput ? into.results : into.arguments)
        .push_back(std::move(argument));
  }
  if (into.arguments.empty()) into.obstacle = "the dump lacks its arguments";
  if (!is_backward) return;
  for (const DumpLeaf& leaf : entries_.at(into.place.entry).second->leaves) {
    if (leaf.side == DumpLeaf::Side::kInput && leaf.kind == DumpLeaf::Kind::kTensor)
      into.gradients.push_back(argument_of_leaf(*dump, leaf));
  }
  if (into.gradients.empty()) into.obstacle = "no gradient reached it";
}

}  // namespace numprobe
