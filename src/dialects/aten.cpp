#include "dialects/aten.h"

#include <cmath>

#include "graph/graph.h"
#include "graph/synonyms.h"

namespace numprobe {
namespace {

// Ascend's batch norm saves the variance where the others save one over the deviation. The mean
// square of the input tells: it is that of the channels' means, plus their mean variance.
void drop_saved_variance(Graph& step, const Call& call) {
  if (call.inputs.empty() || call.outputs.size() < 3) return;
  const Summary* input = step.statistics_of(call.inputs[0].value);
  const Summary* means = step.statistics_of(call.outputs[1].value);
  const Summary* saved = step.statistics_of(call.outputs[2].value);
  if (input == nullptr || means == nullptr || saved == nullptr || saved->count == 0) return;
  const double variance = input->rms() * input->rms() - means->rms() * means->rms();
  const double unbiasing = static_cast<double>(saved->count) / static_cast<double>(input->count);
  if (std::abs(saved->mean - variance) < (1e-3 + 2 * unbiasing) * variance)
    step.values[call.outputs[2].value].summary.reset();
}

void restate_aten_arguments(Graph& step) {
  for (Call& call : step.calls) {
    if (call.name == "aten.native_batch_norm") drop_saved_variance(step, call);
    // Under a dispatch mode the lengths stay tensors, and else they become lists.
    if (call.name.starts_with("aten._ctc_loss"))
      std::erase_if(call.inputs, [](const Slot& slot) {
        return slot.value != 0 && slot.name.ends_with("_lengths");
      });
    // They hold the generator's state, as the scratch tensors of CUDA's attention do.
    if (call.name == "npu.npu_fusion_attention_grad")
      std::erase_if(call.inputs,
                    [](const Slot& slot) { return slot.name == "seed" || slot.name == "offset"; });
  }
}

}  // namespace

Operator aten_operator(std::string_view name) {
  constexpr std::string_view kListPrefix = "_foreach_";
  const bool is_listwise = name.starts_with(kListPrefix) || name.starts_with("_amp_foreach_") ||
                           name.starts_with("_fused_adam") || name.starts_with("_fused_sgd");
  if (name.starts_with(kListPrefix)) name.remove_prefix(kListPrefix.size());
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  // PyTorch's backward formulas use the one under a dispatch mode, and else the other.
  static const Synonyms kCommon("index_put=_index_put_impl zeros=new_zeros");
  return {kCommon(name), "aten", is_listwise ? uint32_t{kListwise} : 0};
}

Dialect aten_dialect() {
  const auto translate = [](std::string_view name) -> std::optional<Operator> {
    Operator known = aten_operator(name.substr(name.find('.') + 1));
    if (name.starts_with("higher_order.")) known.traits |= kCompiled;
    return known;
  };
  return {translate, &restate_aten_arguments};
}

}  // namespace numprobe
