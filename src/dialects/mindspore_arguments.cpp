// Restates the arguments of MindSpore's operators as ATen's would take them, so that they can be
// paired and a difference in one can be named.

#include <algorithm>
#include <cctype>
#include <cmath>
#include <unordered_set>

#include "dialects/mindspore.h"
#include "dialects/typed_numbers.h"

namespace numprobe {
namespace {

// MindSpore wraps most Python numbers in tensors before an operator sees them.
Scalar number_in(const Value& value, const Summary& summary) {
  const double number = summary.negative_infs > 0   ? -HUGE_VAL
                        : summary.positive_infs > 0 ? HUGE_VAL
                        : summary.masks > 0         ? -info(value.dtype).largest
                                                    : summary.mean;
  if (value.dtype == DType::kBool) return number != 0;
  if (!is_inexact(value.dtype)) return static_cast<int64_t>(number);
  return value.dtype == DType::kFloat32 ? as_typed_float(number) : number;
}

void unwrap_numbers(const Step& step, const std::unordered_set<ValueId>& named, Call& call) {
  for (Slot& slot : call.inputs) {
    const Value& value = step.values[slot.value];
    if (value.origin != Origin::kExternal || !value.shape().empty() || !value.summary ||
        value.summary->nans > 0 || is_complex(value.dtype) || named.contains(slot.value)) {
      continue;
    }
    slot.scalar = number_in(value, *value.summary);
    slot.value = 0;
  }
}

// What 'same' amounts to, if that does not depend on the input's size.
std::optional<Dims> even_padding(const Call& call) {
  const auto sizes = [&](std::string_view name) {
    const Slot* slot = find_slot(call.inputs, name);
    const Dims* dims = slot != nullptr ? std::get_if<Dims>(&slot->scalar) : nullptr;
    return dims != nullptr && dims->size() >= 2 ? Dims{(*dims)[dims->size() - 2], dims->back()}
                                                : Dims{};
  };
  const Dims kernel = sizes("kernel_size");
  const Dims dilation = sizes("dilation");
  if (kernel.empty() || dilation.empty() || sizes("stride") != Dims{1, 1}) return std::nullopt;
  const Dims both{(kernel[0] - 1) * dilation[0], (kernel[1] - 1) * dilation[1]};
  if (both[0] % 2 != 0 || both[1] % 2 != 0) return std::nullopt;
  return Dims{both[0] / 2, both[1] / 2};
}

// Sizes of a window come with those of the batch and the channels, and padding in two arguments.
void restate_window(Call& call) {
  const Slot* pad = find_slot(call.inputs, "pad");
  const Dims* sides = pad != nullptr ? std::get_if<Dims>(&pad->scalar) : nullptr;
  for (Slot& slot : call.inputs) {
    auto* sizes = std::get_if<Dims>(&slot.scalar);
    if (sizes != nullptr && sizes->size() == 4 && &slot != pad) *sizes = {(*sizes)[2], (*sizes)[3]};
    auto* mode = slot.name == "pad_mode" ? std::get_if<std::string>(&slot.scalar) : nullptr;
    if (mode == nullptr) continue;
    std::ranges::transform(*mode, mode->begin(), [](unsigned char c) { return std::tolower(c); });
    if (*mode == "valid") {
      slot.scalar = Dims{0, 0};

    } else if (*mode == "pad" && sides != nullptr && sides->size() == 4) {
      slot.scalar = Dims{(*sides)[0], (*sides)[2]};
    }
  }
}

}  // namespace

void restate_mindspore_arguments(Graph& step) {
  std::unordered_set<ValueId> named;  // Weights, and the inputs of models.
  for (Call& call : step.calls) {
    if (call.is_state() && !call.outputs.empty()) named.insert(call.outputs[0].value);
    if (call.kind == CallKind::kModule && call.parent == 0) {
      for (const Slot& input : call.inputs) named.insert(input.value);
    }
    if (!call.is_operation() || !call.name.starts_with(kMindSporePrefix)) continue;
    unwrap_numbers(step, named, call);
    if (find_slot(call.inputs, "pad_mode") != nullptr) restate_window(call);
    if (std::optional<Dims> same = even_padding(call))
      call.inputs.push_back({"same_padding", 0, 0, std::move(*same)});
    if (call.name == "ms.GeLU") call.inputs.push_back({"approximate", 0, 0, std::string("tanh")});
    if (call.name == "ms.Square") call.inputs.push_back({"exponent", 0, 0, int64_t{2}});
  }
}

}  // namespace numprobe
