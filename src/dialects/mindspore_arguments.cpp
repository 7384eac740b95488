// Restates the arguments of MindSpore's operators as ATen's would take them, so that they can be
// paired and a difference in one can be named.

#include <fmt/format.h>

#include <algorithm>
#include <array>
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

bool is_own(const Call& call) {
  return call.name == kAttributesCall ||
         (call.is_operation() && call.name.starts_with(kMindSporePrefix));
}

// What 'same' amounts to, if that does not depend on the input's size.
std::optional<Dims> even_padding(const Call& call) {
  const auto sizes = [&](std::string_view name) {
    const Slot* slot = find_slot(call.inputs, name);
    const Dims* dims = slot != nullptr ? slot->as<Dims>() : nullptr;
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
  const Dims* sides = pad != nullptr ? pad->as<Dims>() : nullptr;
  for (Slot& slot : call.inputs) {
    const Dims* sizes = slot.as<Dims>();
    if (sizes != nullptr && sizes->size() == 4 && &slot != pad)
      slot.scalar = Dims{(*sizes)[2], (*sizes)[3]};
    // Some operators keep the mode as its number in MindSpore's enumeration.
    constexpr std::array kModes{"pad", "same", "valid"};
    const auto* number = slot.name == "pad_mode" ? slot.as<int64_t>() : nullptr;
    if (number != nullptr && *number >= 0 && *number < std::ssize(kModes))
      slot.scalar = std::string(kModes.at(static_cast<size_t>(*number)));
    if (slot.name != "pad_mode" || slot.as<std::string>() == nullptr) continue;
    std::string mode = *slot.as<std::string>();
    std::ranges::transform(mode, mode.begin(), [](unsigned char c) { return std::tolower(c); });
    if (mode == "valid") {
      slot.scalar = Dims{0, 0};
    } else if (mode == "pad" && sides != nullptr && sides->size() == 4) {
      slot.scalar = Dims{(*sides)[0], (*sides)[2]};
    } else {
      slot.scalar = std::move(mode);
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
    if (!is_own(call)) continue;
    unwrap_numbers(step, named, call);
    if (find_slot(call.inputs, "pad_mode") != nullptr) restate_window(call);
    if (std::optional<Dims> same = even_padding(call))
      call.inputs.push_back({"same_padding", 0, 0, std::move(*same)});
    if (call.name == "ms.GeLU") call.inputs.push_back({"approximate", 0, 0, std::string("tanh")});
    if (call.name == "ms.Square") call.inputs.push_back({"exponent", 0, 0, int64_t{2}});
  }
}

std::string remark_on_mindspore_argument(const Call& call, const Slot& argument) {
  const std::optional<double> number = as_number(argument.scalar);
  if (!is_own(call) || !number) return "";
  if (argument.name == "momentum" &&
      (call.name == kAttributesCall || call.name.starts_with("ms.BatchNorm"))) {
    return fmt::format(
        " MindSpore's BatchNorm cell was given momentum={:.6g}. That is the share of the old "
        "statistic that stays, where PyTorch's is that of the new one: PyTorch's 0.1 is "
        "MindSpore's 0.9.",
        1 - *number);
  }
  if (argument.name == "keep_prob") {
    return fmt::format(
        " MindSpore's keep_prob={:.6g} is the share that stays, which PyTorch writes as p={:.6g}.",
        *number, 1 - *number);
  }
  return "";
}

}  // namespace numprobe
