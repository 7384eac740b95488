// Says which golden tensors a run is to get in place of its own. The adapters put them there.
#pragma once

#include <functional>
#include <optional>

#include "follow/module_cursor.h"
#include "follow/replacement.h"
#include "match/arguments.h"
#include "record/options.h"
#include "trace/run.h"

namespace numprobe {

class Follower {
 public:
  using Scope = ModuleCursor::Scope;
  using Replacements = std::vector<Replacement>;
  using Tensors = std::span<const LiveTensor>;
  // Told of what runs freely, and of an example.
  using Count = std::function<void(std::string_view, std::string_view)>;

  // Throws Error if the golden run cannot be followed.
  Follower(const RecordOptions& options, const std::filesystem::path& output, Process process,
           std::vector<Dialect> dialects);
  Follower(const Follower&) = delete;
  Follower& operator=(const Follower&) = delete;

  // Throws Error for another model than the golden run's.
  void check_model(std::span<const int64_t> sizes) const;
  // What the run's trace is to say of it.
  [[nodiscard]] std::vector<std::pair<std::string, std::string>> facts() const;

  // Must precede the methods below in each step.
  void go_to_step(int64_t number, Count count);

  // Before a model's first call in a step. Labels are positions in `state`.
  Replacements meet(std::span<const LiveModule> modules, std::span<const LiveState> state);

  // The scope is `outer` if the module runs freely.
  std::pair<Scope, Replacements> enter(Scope outer, const LiveModule& module, Tensors inputs,
                                       bool is_recomputed);
  // Also gives the labels of the results whose gradients are to follow.
  std::pair<Replacements, std::vector<std::string>> leave(Scope scope, const LiveModule& module,
                                                          Tensors results);
  Replacements result_gradient(Scope scope, const std::string& label, const LiveTensor& gradient);

  // A parameter's gradient after a backward pass, or the gradient and state before its update.
  Replacements parameter(CallKind kind, const std::string& name, Tensors tensors);

  // What a random operator has drawn, or the indices that one has chosen. For a mask, all but the
  // zeros of the replacement stand for "keep".
  Replacements draw(Scope scope, std::string_view name, const LiveTensor& drawn,
                    bool is_recomputed);

 private:
  struct Parameter {
    std::string golden_name;
    ValueId golden_value = 0;
    bool is_substituted = false;
    std::map<CallKind, size_t> calls{};
  };

  // What holds for one step.
  struct Current {
    Current(Step step, std::shared_ptr<const Operators> operators, const ModuleNames& names)
        : golden(std::move(step), std::move(operators)), cursor(golden, names) {}

    GoldenStep golden;
    ModuleCursor cursor;
    std::unordered_set<ValueId> before_substitutes;
    std::map<std::string, Parameter> parameters;
    std::map<std::pair<Scope, std::string>, std::span<const ValueId>> gradients;
    std::unordered_map<uint64_t, const void*> placed;  // The golden elements in each storage.
    std::unordered_set<uint64_t> state_storages;
    std::unordered_map<uint64_t, CallId> draws;  // By the digest of the run's own draw.
    std::unordered_set<Scope> free_calls;
    std::optional<double> loss_scale;
  };

  [[nodiscard]] Graph graph_of(Step step) const { return {std::move(step), operators_}; }
  void count_free(const LiveModule& module, std::string_view reason) const;
  [[nodiscard]] bool is_substituted(const LiveModule& module);
  Replacements at_boundary(Scope scope, const LiveModule& module, const Graph& call,
                           Tensors tensors, const std::vector<SlotPair>& pairs);
  std::optional<Replacement> replace(const Graph& live, ValueId golden, ValueId own,
                                     const LiveTensor& tensor, std::string label);
  std::optional<Replacement> replace_gradient(Graph live, ValueId golden, ValueId own,
                                              const LiveTensor& tensor, std::string label);

  Run golden_run_;
  const Trace& trace_;
  std::shared_ptr<const Operators> operators_;
  ModuleNames names_;
  std::vector<std::string> patterns_;
  NamePatterns substitute_{patterns_};
  int world_size_;
  Count count_;
  int64_t number_ = -1;
  std::optional<Current> step_;
};

}  // namespace numprobe
