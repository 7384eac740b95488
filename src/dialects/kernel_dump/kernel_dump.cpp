#include "dialects/kernel_dump/kernel_dump.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "dialects/kernel_dump/dump_folder.h"
#include "import/stored_tensor.h"
#include "kernels/summarize.h"
#include "record/kernel_dump_options.h"

namespace numprobe {
namespace {

namespace fs = std::filesystem;

// One run of a kernel.
struct Launch {
  std::vector<const DumpedTensor*> tensors;
  const IrNode* node = nullptr;
  uint64_t end = 0;
};

class KernelStepBuilder {
 public:
  KernelStepBuilder(int64_t number, int rank, const KernelMap& map, Workers& workers,
                    Unread& unread)
      : builder_(number, rank), map_(map), workers_(workers), unread_(unread) {}

  Step build(const std::vector<DumpedTensor>& tensors) && {
    for (const Launch& launch : group(tensors)) add(launch);
    return std::move(builder_).finish(true);
  }

 private:
  std::vector<Launch> group(const std::vector<DumpedTensor>& tensors) {
    std::vector<Launch> launches;
    std::unordered_map<std::string, size_t> latest;
    for (const DumpedTensor& tensor : tensors) {
      if (tensor.is_weight()) continue;
      const auto [entry, is_new] =
          latest.try_emplace(file_spelling(tensor.kernel), launches.size());
      const auto has_slot = [&](const DumpedTensor* other) {
        return other->is_output == tensor.is_output && other->slot == tensor.slot;
      };
      if (is_new || std::ranges::any_of(launches[entry->second].tensors, has_slot)) {
        entry->second = launches.size();
        launches.push_back({{}, map_.find(tensor.kernel)});
      }
      launches[entry->second].tensors.push_back(&tensor);
      launches[entry->second].end = tensor.time;
    }
    std::ranges::stable_sort(launches, {}, &Launch::end);
    for (Launch& launch : launches) {
      std::ranges::sort(launch.tensors, {},
                        [](auto* one) { return std::pair(one->is_output, one->slot); });
    }
    return launches;
  }

  ImportedTensor read(const DumpedTensor& dumped) {
    if (dumped.file.empty()) return dumped.described;
    try {
      const StoredTensor stored = read_npy(dumped.file);
      // A file holds bfloat16 as float32.
      const bool is_widened = dumped.described.dtype == DType::kBFloat16;
      return {is_widened ? DType::kBFloat16 : stored.view.dtype, stored.view.layout.shape,
              summarize(stored.view, workers_)};
    } catch (const Error& error) {
      unread_.add(error.what());
      return {};
    }
  }

  ValueId add_input(const Launch& launch, const DumpedTensor& dumped) {
    const ImportedTensor tensor = read(dumped);
    if (launch.node == nullptr || dumped.slot >= launch.node->arguments.size()) {
      return builder_.find(tensor, tensor.shape.empty() ? Origin::kExternal : Origin::kUnseen);
    }
    const IrArgument& argument = launch.node->arguments[dumped.slot];
    if (argument.kind == IrArgument::Kind::kConstant)
      return builder_.add(tensor, Origin::kExternal);
    if (argument.weight.empty()) {
      return builder_.find(
          tensor, argument.kind == IrArgument::Kind::kInput ? Origin::kExternal : Origin::kUnseen);
    }
    const auto [known, is_new] = weights_.try_emplace(argument.weight);
    if (!is_new) {
      const Summary* first = builder_.step().values[known->second].summary.get();
      const bool is_unchanged =
          first != nullptr && tensor.summary && first->digest == tensor.summary->digest;
      return is_unchanged ? known->second : builder_.find(tensor, Origin::kUnseen);
    }
    known->second = builder_.add(tensor, Origin::kExternal);
    const std::string_view name = builder_.keep(argument.weight);
    const size_t start = name.rfind('.') + 1;
    Call state;
    state.kind = CallKind::kParameter;
    state.module = name.substr(0, std::max<size_t>(start, 1) - 1);
    state.name = name.substr(start);
    state.outputs = {{"out", 0, known->second, {}}};
    builder_.add_call(std::move(state));
    return known->second;
  }

  Call describe(const Launch& launch) {
    const DumpedTensor& first = *launch.tensors.front();
    const std::string_view scope = launch.node != nullptr ? launch.node->scope : first.kernel;
    Call call;
    call.name = builder_.keep("ms." + first.type);
    call.module = builder_.keep(module_in_scope(scope));
    if (scope.starts_with("Gradients")) call.phase = Phase::kBackward;
    if (call.module.starts_with("optimizer")) {
      call.phase = Phase::kOptimizer;
      call.module = "";
      call.parent = optimizer();
    }
    // Without its inputs a kernel can only be judged as a stretch of unseen work is.
    if (first.is_output) call.kind = CallKind::kRegion;
    if (launch.node == nullptr) return call;
    if (call.is_operation()) call.forward = calls_[map_.forward_of(*launch.node)];
    for (const IrFrame& frame : map_.stack_of(*launch.node)) {
      call.stack = builder_.add_frame(
          {call.stack, frame.line, frame.in_framework(), frame.file, frame.function, frame.code});
    }
    return call;
  }

  CallId optimizer() {
    if (optimizer_ != 0) return optimizer_;
    Call call;
    call.kind = CallKind::kOptimizer;
    call.phase = Phase::kOptimizer;
    call.name = "optimizer";
    return optimizer_ = builder_.add_call(std::move(call));
  }

  // MindSpore dumps the inputs after the kernel has run, so a weight that it changed is a result.
  static std::string_view written_weight(const Launch& launch, const DumpedTensor& tensor) {
    if (launch.node == nullptr || tensor.is_output || tensor.slot >= launch.node->arguments.size())
      return {};
    const IrArgument& argument = launch.node->arguments[tensor.slot];
    const bool is_only_read = tensor.type.starts_with("BatchNorm") && tensor.slot < 3;
    return argument.kind == IrArgument::Kind::kReference && !is_only_read
               ? std::string_view(argument.weight)
               : "";
  }

  void add(const Launch& launch) {
    Call call = describe(launch);
    for (const DumpedTensor* tensor : launch.tensors) {
      if (tensor->is_output || !written_weight(launch, *tensor).empty()) continue;
      call.inputs.push_back({"input", tensor->slot + 1, add_input(launch, *tensor), {}});
    }
    const CallId id = builder_.add_call(std::move(call));
    if (launch.node != nullptr) calls_[launch.node] = id;
    const auto add_output = [&](std::string_view name, uint32_t index, const DumpedTensor& tensor) {
      const ValueId value = builder_.add(read(tensor), Origin::kResult, id);
      builder_.call(id).outputs.push_back({builder_.keep(name), index, value, {}});
    };
    for (const DumpedTensor* tensor : launch.tensors) {
      // The other results of these are scratch memory, which may be garbage.
      const bool is_scratch =
          tensor->slot > 0 && (tensor->type == "BatchNorm" || tensor->type == "Dropout");
      if (tensor->is_output && !is_scratch) add_output("out", tensor->slot + 1, *tensor);
    }
    for (const DumpedTensor* tensor : launch.tensors) {
      const std::string_view weight = written_weight(launch, *tensor);
      if (!weight.empty()) add_output(weight, 0, *tensor);
    }
  }

  StepBuilder builder_;
  const KernelMap& map_;
  Workers& workers_;
  Unread& unread_;
  std::unordered_map<std::string, ValueId> weights_;
  std::unordered_map<const IrNode*, CallId> calls_;
  CallId optimizer_ = 0;
};

class KernelSteps : public StepSource {
 public:
  KernelSteps(fs::path root, int rank, DumpFolders::mapped_type folders,
              std::shared_ptr<Workers> workers)
      : root_(std::move(root)),
        rank_(rank),
        folders_(std::move(folders)),
        workers_(std::move(workers)) {}

  [[nodiscard]] std::vector<int64_t> steps() const override {
    const auto numbers = folders_ | std::views::keys;
    return {numbers.begin(), numbers.end()};
  }

  Step load(int64_t number) override {
    if (!map_) add_ir_of_dump(map_.emplace(), root_, rank_, unread_);
    const std::vector<DumpedTensor> tensors = list_dumped(folders_.at(number), unread_);
    lacks_ir_ = lacks_ir_ ||
                std::ranges::none_of(tensors, [&](auto& one) { return map_->find(one.kernel); });
    return KernelStepBuilder(number, rank_, *map_, *workers_, unread_).build(tensors);
  }

  [[nodiscard]] std::vector<std::string> caveats() const override {
    std::vector<std::string> caveats = unread_.caveats();
    if (lacks_ir_) {
      caveats.push_back(fmt::format(
          "{} has no IR of its kernels, so source lines and weights are not known. Add it with "
          "numprobe map --ir.",
          root_.string()));
    }
    return caveats;
  }

 private:
  fs::path root_;
  int rank_;
  DumpFolders::mapped_type folders_;
  std::shared_ptr<Workers> workers_;
  std::optional<KernelMap> map_;
  Unread unread_;
  bool lacks_ir_ = false;
};

}  // namespace

std::optional<Run> open_kernel_dump(const fs::path& path) {
  DumpFolders folders = find_dump_folders(path);
  if (folders.empty()) {
    if (!is_configured_for_kernel_dump(path)) return std::nullopt;
    throw Error(fmt::format("{}: {}", path.string(), kNoKernelWasDumped));
  }
  const std::shared_ptr<Workers> workers = make_thread_pool();
  std::map<int, Trace> traces;
  for (auto& [rank, steps] : folders) {
    const Process process{rank, folders.rbegin()->first + 1};
    traces.emplace(rank,
                   Trace(path, process,
                         {{"framework", "MindSpore"}, {"level", "kernel"}, {"source", "kernels"}},
                         std::make_unique<KernelSteps>(path, rank, std::move(steps), workers)));
  }
  return Run(path, std::move(traces));
}

}  // namespace numprobe
