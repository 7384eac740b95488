#include "nan/origin.h"

#include <fmt/format.h>

#include <algorithm>

namespace numprobe {
namespace {

// What is wrong with the operands of a call that made `result`.
std::string cause_of(const NanPropagation& nans, ValueId value, const Summary& result) {
  using enum OperatorKind;
  const Graph& step = nans.step;
  const Call& call = step.calls[step.values[value].producer];
  const OperatorKind kind = step.op(call).kind;
  const auto sources = nans.flow.sources(value);
  const auto any_in = [&](NanPropagation::State state) {
    return std::ranges::any_of(sources,
                               [&](ValueId source) { return nans.state(source) == state; });
  };
  if (!call.is_operation()) return "its operators were not recorded";
  if (any_in(NanPropagation::State::kInf) || any_in(NanPropagation::State::kMask)) {
    if (kind == kSoftmax || kind == kLogSoftmax) return "a row is all -Inf or holds +Inf";
    if (kind == kProduct) return "it multiplies Inf by zero";
    return any_in(NanPropagation::State::kInf) ? "it computes with Inf"
                                               : "it computes with the Inf of a mask";
  }
  const Summary* last = sources.empty() ? nullptr : step.statistics_of(sources.back());
  if (last != nullptr && (kind == kQuotient || kind == kPower || kind == kLogarithm)) {
    const bool is_root = kind == kLogarithm || kind == kPower;
    if (result.nans > 0 && is_root && last->min < 0) return "its input has negative numbers";
    const Slot* divisor = find_slot(call.inputs, "other");
    const bool divides_by_scalar = divisor != nullptr && divisor->value == 0;
    if (divides_by_scalar ? to_string(divisor->scalar) == "0" : last->zeros > 0) {
      return kind == kLogarithm ? "it takes the logarithm of zero" : "it divides by zero";
    }
  }
  if (kind == kDerivative && !sources.empty()) {
    const OperatorKind forward = step.op(call).forward.kind;
    const bool has_zero = std::ranges::any_of(call.inputs, [&](const Slot& slot) {
      const Summary* summary = step.statistics_of(slot.value);
      return slot.name != "grad_output" && summary != nullptr && summary->zeros > 0;
    });
    if (has_zero && (forward == kQuotient || forward == kPower || forward == kLogarithm))
      return "it divides by zero";
  }
  if (result.nans > 0 && result.non_finite() == result.nans) return "all its inputs are finite";
  const DTypeInfo& type = info(step.values[value].dtype);
  return fmt::format("it overflows {}, whose largest number is {:.5g}", type.name, type.largest);
}

}  // namespace

std::string count_non_finite(const Step& step, ValueId value) {
  const Summary* summary = step.statistics_of(value);
  if (summary == nullptr) return "NaN or Inf";
  std::string text;
  for (const auto& [count, name] :
       {std::pair(summary->nans, "NaN"), std::pair(summary->positive_infs, "+Inf"),
        std::pair(summary->negative_infs, "-Inf")}) {
    if (count == 0) continue;
    text += fmt::format("{}{}{}", text.empty() ? "" : " and ",
                        summary->excerpt ? "" : fmt::format("{} ", count), name);
  }
  return text;
}

std::string describe_origin(const NanPropagation& nans, ValueId value) {
  const Graph& step = nans.step;
  const std::string counts = count_non_finite(step, value);
  const Summary* summary = step.statistics_of(value);
  if (nans.is_uninitialized(value)) {
    return fmt::format(
        "It reads {} from memory that no recorded call has written since it was allocated.",
        counts);
  }
  if (const CallId state = nans.flow.state_of(value);
      state != 0 && step.values[value].producer == 0) {
    return fmt::format("The {} {} holds {} when the step begins.",
                       to_string(step.calls[state].kind), qualified_name(step.calls[state]),
                       counts);
  }
  if (step.raw_writer_of(value) != 0) return fmt::format("A kernel of its own makes {}.", counts);
  if (step.values[value].producer == 0) {
    return fmt::format("It is given {} {}.", counts,
                       step.values[value].origin == Origin::kUnseen
                           ? "by work that was not recorded"
                           : "from outside the run");
  }
  if (summary == nullptr)
    return "What it returns is not finite, though no recorded rank sent such values.";
  return fmt::format("It makes {}: {}.", counts, cause_of(nans, value, *summary));
}

std::vector<std::string> describe_operands(const Step& step, const Call& call) {
  constexpr size_t kMostOperands = 6;
  std::vector<std::string> lines;
  for (const Slot& slot : call.inputs) {
    if (lines.size() == kMostOperands) break;
    const Summary* summary = step.statistics_of(slot.value);
    if (slot.value == 0 && (std::holds_alternative<double>(*slot.scalar) || slot.name == "other")) {
      lines.push_back(fmt::format("{} = {}", slot_label(slot), to_string(slot.scalar)));
    }
    if (summary == nullptr) continue;
    const Value& value = step.values[slot.value];
    std::string line = fmt::format("{}: {} {}", slot_label(slot), info(value.dtype).name,
                                   to_string(Scalar(value.shape())));
    if (summary->ordinary() > 0)
      line += fmt::format(" from {:.5g} to {:.5g}", summary->min, summary->max);
    if (summary->masks > 0)
      line +=
          fmt::format(", {} mask values near {:.5g}", summary->masks, -info(value.dtype).largest);
    if (summary->non_finite() > 0) line += ", " + count_non_finite(step, slot.value);
    lines.push_back(std::move(line));
  }
  return lines;
}

}  // namespace numprobe
