#include "msprobe/dump/dump_step.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "dialects/mindspore.h"
#include "msprobe/dump/api_signature.h"
#include "msprobe/dump/dialect.h"
#include "msprobe/dump/leaf_values.h"

namespace numprobe {
namespace {

using Direction = EntryName::Direction;
using Side = DumpLeaf::Side;

constexpr size_t kDeepestModule = 1000;

bool is_library_file(std::string_view file) {
  return is_framework_file(file) || file.find("/msprobe/") != std::string_view::npos;
}

std::string forward_key(const EntryName& name) {
  return fmt::format("{}.{}.{}.{}", name.prefix, name.path, name.name, name.number);
}

std::string label_of(const DumpLeaf& leaf, std::string label, size_t first = 0) {
  for (const DumpLeaf::Index& index : leaf.path | std::views::drop(first)) {
    label += (label.empty() ? "" : ".") + index.text();
  }
  return label;
}

// Without construct.json: a module's parent is the next one whose path is around its own.
DumpParents parents_by_path(const std::vector<DumpEntry>& entries) {
  DumpParents parents;
  std::vector<const DumpEntry*> open;
  for (const DumpEntry& entry : entries | std::views::reverse) {
    if (!entry.name.is_module() || entry.name.direction != Direction::kForward) continue;
    while (!open.empty() && !entry.name.path.starts_with(open.back()->name.path + '.'))
      open.pop_back();
    if (!open.empty()) parents[entry.full_name] = open.back()->full_name;
    open.push_back(&entry);
  }
  return parents;
}

class EntryImporter {
 public:
  EntryImporter(const MsprobeDump& dump, LeafReader tensors, StepBuilder& builder)
      : builder_(builder),
        tensors_(tensors),
        stacks_(read_msprobe_stacks(dump.folder)),
        parents_(read_msprobe_parents(dump.folder)),
        knows_tree_(!parents_.empty()),
        shows_last_node_(dump.framework == "pytorch") {
    if (!knows_tree_) parents_ = parents_by_path(dump.entries);
    for (const DumpEntry& entry : dump.entries) {
      if (entry.name.is_module()) modules_[entry.full_name] = &entry;
    }
  }

  void add(const DumpEntry& entry) {
    switch (entry.name.direction) {
      case Direction::kForward:
        return entry.name.is_module() ? add_module(entry) : add_api(entry);
      case Direction::kBackward:
        return add_backward(entry);
      case Direction::kParametersGrad:
        return add_gradients(entry);
      default:
        return add_saved(entry);
    }
  }

 private:
  struct OpenModule {
    std::string_view name;
    CallId call;
    std::vector<ValueId> parameters;
  };

  [[nodiscard]] const std::string& parent_of(const std::string& name) const {
    static const std::string kNone;
    const auto found = parents_.find(name);
    return found == parents_.end() ? kNone : found->second;
  }

  StackId stack_of(const std::string& entry) {
    const std::vector<DumpFrame>* frames = stacks_.find(entry);
    if (frames == nullptr) return 0;
    const auto [known, is_new] = stack_ids_.try_emplace(frames);
    for (size_t i = is_new ? frames->size() : 0; i-- > 0;) {
      const DumpFrame& frame = (*frames)[i];
      known->second = builder_.add_frame({known->second, frame.line, is_library_file(frame.file),
                                          frame.file, frame.function, frame.code});
    }
    return known->second;
  }

  CallId add_call(Call call, std::string_view entry) {
    const CallId id = builder_.add_call(std::move(call));
    builder_.name_entry(id, entry);
    return id;
  }

  [[nodiscard]] Call inside_open_module(CallKind kind) const {
    Call call;
    call.kind = kind;
    call.parent = open_.empty() ? 0 : open_.back().call;
    call.module = builder_.step().calls[call.parent].module;
    return call;
  }

  ValueId add_state(CallKind kind, std::string_view module, std::string_view name,
                    const ImportedTensor& tensor, std::string_view entry) {
    const auto [known, is_new] = state_.try_emplace(fmt::format("{}\n{}", module, name));
    if (!is_new) return known->second;
    known->second = builder_.add(tensor, Origin::kExternal);
    Call call = inside_open_module(kind);
    call.module = builder_.keep(module);
    call.name = builder_.keep(name);
    call.outputs = {{"out", 0, known->second, {}}};
    add_call(std::move(call), entry);
    return known->second;
  }

  // Between two entries lies work that msprobe does not wrap or that its risk level drops.
  ValueId input(const ImportedTensor& tensor) {
    return builder_.find(tensor, has_computed_ ? Origin::kUnseen : Origin::kExternal);
  }

  // Weights of all ones are equal by chance, so they are looked for in the module that holds them.
  ValueId weight(const ImportedTensor& tensor, const DumpEntry& entry, std::string_view name) {
    if (!tensor.summary) return input(tensor);
    for (const ValueId id : open_.empty() ? std::vector<ValueId>{} : open_.back().parameters) {
      const Value& value = builder_.step().values[id];
      if (value.summary && value.summary->digest == tensor.summary->digest &&
          value.shape() == tensor.shape)
        return id;
    }
    if (builder_.has(tensor)) return input(tensor);
    const bool is_buffer = name.starts_with("running_");
    const std::string owner =
        fmt::format("{}.{}.{}", entry.name.prefix, entry.name.name, entry.name.number);
    return add_state(is_buffer ? CallKind::kBuffer : CallKind::kParameter,
                     open_.empty() ? "" : builder_.step().calls[open_.back().call].module,
                     open_.empty() ? fmt::format("{}.{}", owner, name) : std::string(name), tensor,
                     entry.full_name);
  }

  // `api` is empty for a module.
  std::vector<Slot> arguments_of(const DumpEntry& entry, std::string_view api) {
    std::vector<Slot> slots;
    for (const DumpLeaf& leaf : entry.leaves) {
      if (leaf.side > Side::kKeyword || leaf.kind == DumpLeaf::Kind::kNull || leaf.path.empty())
        continue;
      const int position = leaf.side == Side::kInput ? leaf.path[0].position : -1;
      const std::string_view known =
          position < 0 ? "" : argument_name(api, static_cast<size_t>(position));
      Slot slot;
      slot.name = builder_.keep(known.empty() ? label_of(leaf, position < 0 ? "" : "args")
                                              : label_of(leaf, std::string(known), 1));
      if (leaf.kind == DumpLeaf::Kind::kScalar) {
        slot.scalar = scalar_of(leaf);
        if (leaf.type.ends_with("ProcessGroup")) slot.name = "group";
      } else if (position == 0 && overwrites_first_argument(api)) {
        continue;
      } else {
        const bool is_weight = !api.empty() && (slot.name == "weight" || slot.name == "bias" ||
                                                slot.name.starts_with("running_"));
        slot.value =
            is_weight ? weight(tensors_.read(leaf), entry, slot.name) : input(tensors_.read(leaf));
      }
      slots.push_back(std::move(slot));
    }
    return slots;
  }

  void add_outputs(CallId id, const DumpEntry& entry, std::string_view name) {
    const bool is_operation = builder_.call(id).is_operation();
    for (const DumpLeaf& leaf : entry.leaves) {
      if (leaf.side != Side::kOutput || leaf.kind != DumpLeaf::Kind::kTensor) continue;
      ImportedTensor tensor = tensors_.read(leaf);
      Origin origin = Origin::kResult;
      if (builder_.call(id).has(kAllocates))
        std::tie(origin, tensor.summary) = std::pair(Origin::kUninitialized, std::nullopt);
      const ValueId value =
          is_operation ? builder_.add(tensor, origin, id) : builder_.find(tensor, origin, id);
      builder_.call(id).outputs.push_back(
          {builder_.keep(label_of(leaf, std::string(name))), 0, value, {}});
    }
    has_computed_ = true;
  }

  // A module's entry follows those inside it, and it has none if a crash or a list left it out.
  void open_module(const std::string& full_name) {
    const auto found = modules_.find(full_name);
    const DumpEntry* entry = found == modules_.end() ? nullptr : found->second;
    const EntryName name = EntryName::parse(full_name);
    OpenModule opened{builder_.keep(full_name), 0, {}};
    Call call = inside_open_module(CallKind::kModule);
    call.name = builder_.keep(name.name);
    call.module = builder_.keep(without_wrappers(name.path));
    call.stack = stack_of(full_name);
    call.flags = entry == nullptr ? kOutline : entry->is_recompute ? kRecomputed : 0;
    if (entry != nullptr) {
      for (const DumpLeaf& leaf : entry->leaves) {
        if (leaf.side != Side::kParameter || leaf.kind != DumpLeaf::Kind::kTensor) continue;
        opened.parameters.push_back(add_state(CallKind::kParameter, call.module, label_of(leaf, ""),
                                              tensors_.read(leaf), full_name));
      }
      call.inputs = arguments_of(*entry, "");
    }
    forward_calls_[forward_key(name)] = opened.call = add_call(std::move(call), full_name);
    open_.push_back(std::move(opened));
  }

  // Leaves and enters modules until `innermost` is the innermost open one.
  void go_into(const std::string& innermost) {
    if (!open_.empty() && open_.back().name == innermost) return;
    std::vector<const std::string*> chain;
    for (const std::string* name = &innermost;
         chain.size() < kDeepestModule &&
         (name->starts_with("Module.") || name->starts_with("Cell.")) &&
         name->find(".forward.") != std::string::npos;
         name = &parent_of(*name)) {
      chain.insert(chain.begin(), name);
    }
    size_t kept = 0;
    while (kept < std::min(chain.size(), open_.size()) && open_[kept].name == *chain[kept]) ++kept;
    open_.resize(kept);
    for (const std::string* name : chain | std::views::drop(kept)) open_module(*name);
  }

  void add_module(const DumpEntry& entry) {
    go_into(entry.full_name);
    if (open_.empty() || open_.back().name != entry.full_name) open_module(entry.full_name);
    add_outputs(open_.back().call, entry, "out");
    open_.pop_back();
  }

  std::string_view operator_name(const EntryName& name) {
    const std::string_view prefix = name.prefix == "Jit"         ? kJitPrefix
                                    : name.prefix == "Primitive" ? kMindSporePrefix
                                                                 : "";
    return builder_.keep(prefix.empty() ? name.prefix + '.' + name.name
                                        : std::string(prefix) + name.name);
  }

  void add_api(const DumpEntry& entry) {
    const std::string& parent = parent_of(entry.full_name);
    if (knows_tree_) go_into(parent);
    const std::string& prefix = entry.name.prefix;
    Call call = inside_open_module(prefix == "Jit"                   ? CallKind::kRegion
                                   : prefix.ends_with("Distributed") ? CallKind::kCollective
                                                                     : CallKind::kOperator);
    call.name = operator_name(entry.name);
    const std::string_view api = operators_.named(call.name).name;
    call.flags = static_cast<uint16_t>(flags_of_api(api) | (entry.is_recompute ? kRecomputed : 0));
    call.phase =
        parent == "optimizer" || parent == "clip_grad" ? Phase::kOptimizer : Phase::kForward;
    call.stack = stack_of(entry.full_name);
    // msprobe counts the APIs in a backward function of the user's as forward calls.
    const std::vector<DumpFrame>* frames = stacks_.find(entry.full_name);
    if (frames != nullptr && !frames->empty() && frames->front().function == "backward" &&
        !is_library_file(frames->front().file))
      call.phase = Phase::kBackward;
    call.inputs = arguments_of(entry, api);
    const CallId id = forward_calls_[forward_key(entry.name)] =
        add_call(std::move(call), entry.full_name);
    add_outputs(id, entry, "out");
  }

  void add_backward(const DumpEntry& entry) {
    open_.clear();
    Call call;
    call.kind = entry.name.is_module() ? CallKind::kModule : CallKind::kRegion;
    call.phase = Phase::kBackward;
    call.forward = forward_calls_[forward_key(entry.name)];
    call.name = entry.name.is_module() ? builder_.keep(entry.name.name) : operator_name(entry.name);
    call.module = entry.name.is_module() ? builder_.keep(without_wrappers(entry.name.path))
                                         : builder_.call(call.forward).module;
    for (const DumpLeaf& leaf : entry.leaves) {
      if (leaf.side != Side::kInput || leaf.kind != DumpLeaf::Kind::kTensor) continue;
      call.inputs.push_back({builder_.keep(label_of(leaf, "grad_output")),
                             0,
                             builder_.find(tensors_.read(leaf), Origin::kUnseen),
                             {}});
    }
    if (!entry.name.is_module()) {
      std::ranges::copy_if(builder_.call(call.forward).inputs, std::back_inserter(call.inputs),
                           &Slot::value);
    }
    add_outputs(add_call(std::move(call), entry.full_name), entry,
                shows_last_node_ && !entry.name.is_module() ? "node_gradient" : "grad_input");
  }

  void add_gradients(const DumpEntry& entry) {
    open_.clear();
    for (const DumpLeaf& leaf : entry.leaves) {
      if (leaf.kind != DumpLeaf::Kind::kTensor || leaf.path.empty()) continue;
      Call call;
      call.kind = CallKind::kGradient;
      call.phase = Phase::kBackward;
      call.module = builder_.keep(without_wrappers(entry.name.path));
      call.name = builder_.keep(leaf.path[0].text());
      const CallId id = add_call(std::move(call), entry.full_name);
      const ValueId value = builder_.find(tensors_.read(leaf), Origin::kResult, id);
      builder_.call(id).outputs = {{"out", 0, value, {}}};
    }
  }

  void add_saved(const DumpEntry& entry) {
    Call call;
    call.kind = CallKind::kSaved;
    call.name = builder_.keep(entry.name.name);
    add_outputs(add_call(std::move(call), entry.full_name), entry, "value");
  }

  // As numprobe names modules: DDP, FSDP and torch.compile add nothing to a path.
  static std::string without_wrappers(std::string path) {
    for (const std::string_view wrapper :
         {"_fsdp_wrapped_module.", "_checkpoint_wrapped_module.", "_orig_mod."}) {
      for (size_t at = 0; (at = path.find(wrapper)) != std::string::npos;)
        path.erase(at, wrapper.size());
    }
    return path;
  }

  StepBuilder& builder_;
  const Operators operators_{{{&msprobe::translate_api}, mindspore_dialect()}};
  LeafReader tensors_;
  DumpStacks stacks_;
  DumpParents parents_;
  bool knows_tree_;
  // PyTorch's entry for an API's backward is that of its last autograd node alone.
  bool shows_last_node_;
  bool has_computed_ = false;
  std::unordered_map<std::string_view, const DumpEntry*> modules_;
  std::unordered_map<const std::vector<DumpFrame>*, StackId> stack_ids_;
  std::unordered_map<std::string, CallId> forward_calls_;
  std::unordered_map<std::string, ValueId> state_;
  std::vector<OpenModule> open_;
};

}  // namespace

void add_entries(const MsprobeDump& dump, LeafReader tensors, StepBuilder& builder) {
  EntryImporter importer(dump, tensors, builder);
  // 8.x lists the gradients of a module's parameters with its forward entry.
  for (const bool gradients : {false, true}) {
    for (const DumpEntry& entry : dump.entries) {
      if ((entry.name.direction == Direction::kParametersGrad) == gradients) importer.add(entry);
    }
  }
}

}  // namespace numprobe
