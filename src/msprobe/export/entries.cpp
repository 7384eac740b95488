#include "msprobe/export/entries.h"
#include "trace/compiled.h"
#include "trace/following.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>

namespace numprobe {
namespace {

using enum CallKind;
using Type = Entry::Type;

// Calls of these names are how numprobe.msprobe tells what else happened.
constexpr std::string_view kModuleBackward = "msprobe.module";
constexpr std::string_view kAccumulated = "msprobe.gradient";
constexpr std::string_view kTied = "msprobe.tied";
constexpr std::string_view kUnit = "msprobe.module_dump";
constexpr std::string_view kMicroStep = "msprobe.micro_step";
constexpr std::string_view kRequest = "msprobe.request";

std::string text_argument(const Call& call, std::string_view name) {
  const Slot* slot = find_slot(call.inputs, name);
  const auto* text = slot != nullptr ? slot->as<std::string>() : nullptr;
  return text != nullptr ? *text : "";
}

// Its arguments are the batch's number of tokens, and the request's first and end.
std::optional<Crop> request_in(const Call& call) {
  const auto number = [&](std::string_view name) {
    const Slot* slot = find_slot(call.inputs, name);
    const auto* value = slot != nullptr ? slot->as<int64_t>() : nullptr;
    return value != nullptr ? *value : 0;
  };
  if (number("size") == 0) return std::nullopt;
  return Crop{0, number("size"), number("begin"), number("end")};
}

class EntryMaker {
 public:
  EntryMaker(const Trace& trace, const Step& step, const DumpConfig& config)
      : step_(step),
        config_(config),
        is_mindspore_(trace.fact("framework").starts_with("MindSpore")),
        has_apis_(!trace.fact("msprobe roots").empty()),
        has_numbered_roots_(trace.fact("msprobe roots") == "list"),
        wrapper_(trace.fact("msprobe wrapper")),
        module_word_(is_mindspore_ && trace.fact("msprobe framework") != "mindtorch" ? "Cell"
                                                                                     : "Module"),
        names_(step.calls.size()) {}

  StepEntries make() && {
    for (CallId id = 1; id < step_.call_end(); ++id) {
      const Call& call = step_.calls[id];
      close_modules_after(call.parent);
      if (call.has(kOutline) || call.name == kPerturbationCall || call.name == kEagerGraphCall ||
          call.outputs.size() + call.inputs.size() + (call.kind == kBackward ? 1 : 0) == 0)
        continue;
      if (config_.level == "debug") {
        if (call.kind == kSaved) add_saved(id);
      } else {
        add(id);
      }
    }
    close_modules_after(0);
    return std::move(result_);
  }

 private:
  // The names of a forward call's two entries.
  struct Names {
    std::string forward;
    std::string backward;
    std::string_view api;
    CallId outer = 0;  // The module around it that has names.
  };

  void add(CallId id) {
    const Call& call = step_.calls[id];
    if (call.kind == kParameter && !call.outputs.empty()) {
      parameters_[call.module].push_back(call.outputs[0]);
      parameters_[call.module].back().name = call.name;
    } else if (call.name == kTied) {
      std::vector<Slot>& own = parameters_[call.module];
      if (find_slot(own, call.outputs[0].name) == nullptr) own.insert(own.begin(), call.outputs[0]);
    } else if (call.kind == kBackward && call.parent == 0) {
      pass_gradients_.clear();
      pass_start_ = result_.entries.size();
    } else if (call.kind == kGradient && call.parent == 0) {
      add_gradient(call.module, call.name, call.outputs[0].value);
    } else if (call.name == kAccumulated) {
      add_gradient(call.module, call.outputs[0].name, call.outputs[0].value);
    } else if (call.name == kUnit) {
      unit_name_ = text_argument(call, "label");
      unit_class_ = text_argument(call, "class");
    } else if (call.name == kRequest) {
      request_ = request_in(call);
    } else if (call.name == kMicroStep) {
      micro_step_ = counts_[text_argument(call, "direction")]++;
      result_.highest_micro_step = std::max(result_.highest_micro_step.value_or(0), micro_step_);
    } else if (serves_following(call) || call.name == kAttributesCall ||
               call.name == kPerturbationCall) {
      return;
    } else if (call.kind == kModule && call.forward == 0) {
      open_module(id);
    } else if (call.forward != 0 && (call.kind == kApi || call.name.starts_with("jit.") ||
                                     (call.kind == kModule && (is_mindspore_ || !has_apis_)))) {
      add_backward(id);
    } else if (config_.has_apis() && (has_apis_ ? (call.kind == kApi && !call.has(kCustom)) ||
                                                      call.name.starts_with("jit.")
                                                : call.is_operation())) {
      add_api(id);
    }
  }

  Entry& emit(std::string name, Type type, CallId id) {
    Entry& entry = result_.entries.emplace_back();
    entry.name = std::move(name);
    entry.type = type;
    entry.call = id;
    entry.micro_step = micro_step_;
    entry.request = request_;
    entry.inputs = step_.calls[id].inputs;
    entry.outputs = step_.calls[id].outputs;
    return entry;
  }

  [[nodiscard]] CallId named_module_around(CallId id) const {
    do {
      id = step_.calls[id].parent;
    } while (id != 0 && names_[id].forward.empty());
    return id;
  }

  // Empty for the root, and for a module that is no part of the model.
  [[nodiscard]] std::string stem_of(const Call& call) const {
    const Call* top = &call;
    while (step_.calls[top->parent].kind == kModule && top->parent != 0)
      top = &step_.calls[top->parent];
    const bool is_foreign =
        top->module.starts_with(top->name) && top->module.find('.') == std::string_view::npos;
    const bool is_root =
        has_numbered_roots_ ? call.module.find('.') == std::string_view::npos : call.module.empty();
    const Call& outer = step_.calls[step_.enclosing(call.parent, kModule)];
    const bool is_unnamed =
        call.parent != 0 && outer.kind == kModule && outer.module == call.module;
    if (is_foreign || is_unnamed || (is_root && wrapper_.empty())) return "";
    return fmt::format("{}.{}{}{}.{}", module_word_, wrapper_,
                       wrapper_.empty() || is_root ? "" : ".", call.module, call.name);
  }

  void open_module(CallId id) {
    const Call& call = step_.calls[id];
    std::string stem = config_.has_modules() ? stem_of(call) : "";
    if (!unit_name_.empty()) {
      const bool is_unit =
          call.name == unit_class_ && (open_.empty() || open_.back() != unit_call_);
      stem = is_unit ? fmt::format("{}.{}.{}", module_word_, unit_name_, call.name) : "";
      if (is_unit) unit_call_ = id;
    }
    if (stem.empty()) return;
    const int64_t number = counts_[stem]++;
    names_[id] = {fmt::format("{}.forward.{}", stem, number),
                  fmt::format("{}.backward.{}", stem, number),
                  {},
                  named_module_around(id)};
    stems_[call.module] = std::move(stem);
    latest_forward_[call.module] = names_[id].forward;
    open_.push_back(id);
  }

  void close_modules_after(CallId parent) {
    for (; !open_.empty() && open_.back() > parent; open_.pop_back()) {
      const Names& names = names_[open_.back()];
      Entry& entry = emit(names.forward, Type::kForward, open_.back());
      entry.is_module = true;
      entry.parent = names_[names.outer].forward;
      entry.parameters = parameters_[step_.calls[open_.back()].module];
    }
  }

  [[nodiscard]] std::string_view pseudo_parent(CallId id) const {
    if (config_.level != "mix") return "";
    if (step_.enclosing(id, kOptimizer) != 0) return "optimizer";
    for (StackId stack = step_.calls[id].stack; stack != 0; stack = step_.frames[stack].caller) {
      if (step_.frames[stack].function.starts_with("clip_grad")) return "clip_grad";
    }
    return "";
  }

  void add_api(CallId id) {
    const Call& call = step_.calls[id];
    const std::string_view own = call.name.substr(call.name.find('.') + 1);
    const std::string api = call.kind == kApi
                                ? std::string(call.name)
                                : fmt::format("{}.{}",
                                              call.kind == kRegion       ? "Jit"
                                              : call.kind == kCollective ? "Distributed"
                                              : is_mindspore_            ? "Primitive"
                                                                         : "Aten",
                                              own);
    const bool is_backward =
        call.kind != kApi && call.kind != kCollective && call.phase == Phase::kBackward;
    const std::string stem =
        fmt::format("{}.{}", api, counts_[api + (is_backward ? " backward" : "")]++);
    const CallId outer = named_module_around(id);
    const Names& names = names_[id] = {stem + ".forward", stem + ".backward", call.name, outer};
    Entry& entry = emit(is_backward ? names.backward : names.forward,
                        is_backward ? Type::kBackward : Type::kForward, id);
    entry.api = call.name;
    entry.parent = outer != 0 ? names_[outer].forward : std::string(pseudo_parent(id));
  }

  // Outside numprobe.msprobe a module has one backward call for each of its inputs.
  void add_backward(CallId id) {
    const Call& call = step_.calls[id];
    const Names& names = names_[call.forward];
    if (names.backward.empty()) return;
    const auto [known, is_new] =
        backward_entries_.try_emplace(call.forward, result_.entries.size());
    if (!is_new) {
      std::vector<Slot>& outputs = result_.entries[known->second].outputs;
      if (call.kind == kModule)
        outputs.insert(outputs.end(), call.outputs.begin(), call.outputs.end());
      return;
    }
    Entry& entry = emit(names.backward, Type::kBackward, id);
    entry.is_module = call.kind == kModule || call.name == kModuleBackward;
    entry.api = names.api;
    entry.parent = names_[names.outer].backward;
  }

  // It belongs just before its module's backward entry.
  void add_gradient(std::string_view module, std::string_view name, ValueId gradient) {
    const auto stem = stems_.find(module);
    if (gradient == 0 || stem == stems_.end() || !pass_gradients_.emplace(module, name).second)
      return;
    std::vector<Entry>& entries = result_.entries;
    const auto of_pass = entries.begin() + static_cast<ptrdiff_t>(pass_start_);
    const std::string prefix = stem->second + '.';
    auto place = std::find_if(of_pass, entries.end(), [&](const Entry& entry) {
      return entry.type != Type::kForward && entry.name.starts_with(prefix);
    });
    if (place == entries.end() || place->type != Type::kParameterGradients) {
      Entry entry;
      entry.name = stem->second + ".parameters_grad";
      entry.name += fmt::format(".{}", counts_[entry.name]++);
      entry.type = Type::kParameterGradients;
      entry.is_module = true;
      entry.parent = latest_forward_[module];
      place = entries.insert(place, std::move(entry));
      for (size_t& index : backward_entries_ | std::views::values)
        index += std::cmp_greater_equal(index, place - entries.begin()) ? 1 : 0;
    }
    place->outputs.push_back({name, 1, gradient, {}});
  }

  void add_saved(CallId id) {
    const Call& call = step_.calls[id];
    if (call.forward == 0) {
      const int64_t number = counts_[std::string(call.name)]++;
      names_[id].backward = fmt::format("{}_grad.{}.debug", call.name, number);
      emit(fmt::format("{}.{}.debug", call.name, number), Type::kDebug, id);
      return;
    }
    const auto [known, is_new] =
        backward_entries_.try_emplace(call.forward, result_.entries.size());
    if (is_new) {
      Entry& entry = emit(names_[call.forward].backward, Type::kDebug, id);
      entry.outputs = step_.calls[call.forward].outputs;
      for (Slot& slot : entry.outputs) slot = {slot.name, slot.index, 0, {}};
    }
    for (Slot& slot : result_.entries[known->second].outputs) {
      const std::string label = slot.index == 0 ? std::string(slot.name)
                                                : fmt::format("{}.{}", slot.name, slot.index - 1);
      if (label == call.outputs[0].name) slot.value = call.outputs[0].value;
    }
  }

  const Step& step_;
  const DumpConfig& config_;
  bool is_mindspore_;
  bool has_apis_;
  bool has_numbered_roots_;
  std::string_view wrapper_;  // What a wrapper of the model, such as DDP, calls it.
  std::string_view module_word_;
  StepEntries result_;
  std::vector<Names> names_;
  std::vector<CallId> open_;
  std::unordered_map<std::string, int64_t> counts_;
  std::unordered_map<std::string_view, std::vector<Slot>> parameters_;
  std::unordered_map<std::string_view, std::string> stems_;
  std::unordered_map<std::string_view, std::string> latest_forward_;
  std::unordered_map<CallId, size_t> backward_entries_;
  std::set<std::pair<std::string_view, std::string_view>> pass_gradients_;
  size_t pass_start_ = 0;
  std::string unit_name_;
  std::string unit_class_;
  CallId unit_call_ = 0;
  std::optional<Crop> request_;
  int64_t micro_step_ = 0;
};

}  // namespace

StepEntries entries_of(const Trace& trace, const Step& step, const DumpConfig& config) {
  return EntryMaker(trace, step, config).make();
}

}  // namespace numprobe
