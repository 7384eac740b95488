#include "msprobe/dump/cases.h"

#include "import/statistics.h"
#include "msprobe/dump/dump_tree.h"
#include "msprobe/dump/leaf_values.h"
#include "msprobe/dump/reader.h"

namespace numprobe::msprobe {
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

class DumpCaseReader final : public CaseReader {
 public:
  DumpCaseReader(const Trace& trace, Graph step) : CaseReader(trace, std::move(step)) {
    for (const DumpLocation& location : find_msprobe_dumps(trace.path())) {
      if (location.rank == step_.rank && location.step == step_.number)
        dumps_.push_back(read_msprobe_dump(location.file));
    }
    for (const MsprobeDump& dump : dumps_) {
      if (dump.framework == "mindspore") framework_ = dump.framework;
      for (const DumpEntry& entry : dump.entries) entries_[entry.full_name] = {&dump, &entry};
    }
  }

 private:
  void read_call(const Call& call, ReplayCase& into) const override {
    const bool is_backward = call.kind == CallKind::kRegion && call.phase == Phase::kBackward;
    const auto forward = entries_.find(is_backward ? step_.entries[call.forward]
                                                   : std::string_view(into.place.entry));
    if (forward == entries_.end()) {
      into.skip_reason = "its forward call was not recorded";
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
    if (into.arguments.empty()) into.skip_reason = "the dump lacks its arguments";
    if (!is_backward) return;
    for (const DumpLeaf& leaf : entries_.at(into.place.entry).second->leaves) {
      if (leaf.side == DumpLeaf::Side::kInput && leaf.kind == DumpLeaf::Kind::kTensor)
        into.gradients.push_back(argument_of_leaf(*dump, leaf));
    }
    if (into.gradients.empty()) into.skip_reason = "no gradient reached it";
  }

  std::vector<MsprobeDump> dumps_;
  std::unordered_map<std::string_view, std::pair<const MsprobeDump*, const DumpEntry*>> entries_;
};

}  // namespace

CaseSource cases() {
  return {reader(), [](const Trace& trace, Graph step) -> std::unique_ptr<CaseReader> {
            if (trace.fact("source") == "msprobe")
              return std::make_unique<DumpCaseReader>(trace, std::move(step));
            return std::make_unique<CaseReader>(trace, std::move(step));
          }};
}

}  // namespace numprobe::msprobe
