// Steps built by hand, call by call, with real numbers behind their summaries.
#pragma once

#include "dialects/standard_reader.h"
#include "import/step_builder.h"
#include "judge/run_comparison.h"
#include "kernels/summarize.h"
#include "samples.h"

namespace numprobe {

class TinyGraph {
 public:
  using Numbers = std::vector<float>;

  ValueId input(const Numbers& numbers, Origin origin = Origin::kExternal) {
    return add(numbers, origin, 0);
  }

  ValueId state(CallKind kind, std::string_view name, const Numbers& numbers) {
    const ValueId value = input(numbers);
    builder_.call(open(kind, name, {})).outputs = {{"out", 0, value, {}}};
    return value;
  }

  // A call that returns these numbers, whatever it is given.
  ValueId call(std::string_view name, std::vector<Slot> inputs, const Numbers& result,
               CallKind kind = CallKind::kOperator) {
    const CallId id = open(kind, name, std::move(inputs));
    const ValueId value = add(result, Origin::kResult, id);
    builder_.call(id).outputs = {{"out", 0, value, {}}};
    return value;
  }

  ValueId map(std::string_view name, ValueId x, const std::function<float(float)>& function,
              std::vector<Slot> more = {}) {
    Numbers result = numbers_.at(x);
    std::ranges::transform(result, result.begin(), function);
    more.insert(more.begin(), {"self", 0, x, {}});
    return call(name, std::move(more), result);
  }

  ValueId times(ValueId x, double factor, std::string_view name = "aten.mul") {
    return map(name, x, [=](float value) { return value * static_cast<float>(factor); },
               {{"other", 0, 0, factor}});
  }

  ValueId module(std::string_view path, ValueId x, const std::function<ValueId()>& work) {
    const CallId id = open(CallKind::kModule, "Block", {{"args", 1, x, {}}});
    builder_.call(id).module = builder_.keep(path);
    const CallId outer = std::exchange(parent_, id);
    const ValueId result = work();
    parent_ = outer;
    builder_.call(id).outputs = {{"out", 0, result, {}}};
    return result;
  }

  void save(std::string_view name, ValueId value, Scalar scalar = {}) {
    builder_.call(open(CallKind::kSaved, name, {})).outputs = {
        {"out", 0, value, std::move(scalar)}};
  }

  void name_entry(ValueId result, std::string_view entry) {
    builder_.name_entry(builder_.step().values[result].producer, entry);
  }

  Step finish() && { return std::move(builder_).finish(true); }

  Run run(Trace::Facts facts = {}) && {
    struct OneStep : StepSource {
      Step step;
      [[nodiscard]] std::vector<int64_t> steps() const override { return {0}; }
      Step load(int64_t /*number*/) override { return step; }
      [[nodiscard]] std::vector<std::string> caveats() const override { return {}; }
    };
    auto source = std::make_unique<OneStep>();
    source->step = std::move(*this).finish();
    std::map<int, Trace> traces;
    traces.try_emplace(0, "tiny", Process{}, std::move(facts), std::move(source));
    return {"tiny", std::move(traces)};
  }

 private:
  CallId open(CallKind kind, std::string_view name, std::vector<Slot> inputs) {
    Call call;
    call.kind = kind;
    call.name = builder_.keep(name);
    call.parent = parent_;
    call.module = builder_.step().calls[parent_].module;
    call.inputs = std::move(inputs);
    return builder_.add_call(std::move(call));
  }

  ValueId add(const Numbers& numbers, Origin origin, CallId producer) {
    const Summary summary = summarize(view_of(numbers), *make_thread_pool(1));
    const ValueId id =
        builder_.add({DType::kFloat32, {std::ssize(numbers)}, summary}, origin, producer);
    numbers_[id] = numbers;
    return id;
  }

  StepBuilder builder_{0, 0};
  CallId parent_ = 0;
  std::map<ValueId, Numbers> numbers_;
};

// Builds a graph twice, the second time as the target, and compares the two.
inline RunComparison compare_graphs(const std::function<void(TinyGraph&, bool is_target)>& build,
                                    const RunCompareOptions& options = {{}, standard_reader()},
                                    const Trace::Facts& target_facts = {}) {
  TinyGraph golden;
  TinyGraph target;
  build(golden, false);
  build(target, true);
  return compare_runs(std::move(golden).run(), std::move(target).run(target_facts), options);
}

}  // namespace numprobe
