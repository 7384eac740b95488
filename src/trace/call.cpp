#include "trace/call.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

namespace numprobe {
namespace {

struct ScalarPrinter {
  std::string operator()(std::monostate /*none*/) const { return "None"; }
  std::string operator()(bool value) const { return value ? "True" : "False"; }
  std::string operator()(int64_t value) const { return std::to_string(value); }
  std::string operator()(double value) const { return fmt::format("{}", value); }
  std::string operator()(const std::string& value) const { return "'" + value + "'"; }
  std::string operator()(const Setting& value) const { return value.text; }
  std::string operator()(const Dims& value) const {
    return fmt::format("[{}]", fmt::join(value, ", "));
  }
};

}  // namespace

std::string_view to_string(Phase phase) {
  constexpr std::array kNames{"input", "forward", "backward", "optimizer"};
  return kNames[static_cast<size_t>(phase)];
}

std::string_view to_string(CallKind kind) {
  constexpr std::array kNames{"module",    "operator", "collective", "backward", "node",
                              "optimizer", "update",   "parameter",  "buffer",   "gradient",
                              "saved",     "region",   "api"};
  return kNames[static_cast<size_t>(kind)];
}

std::string to_string(const Scalar& scalar) { return std::visit(ScalarPrinter{}, scalar); }

std::string slot_label(const Slot& slot) {
  if (slot.index == 0) return std::string(slot.name);
  return fmt::format("{}[{}]", slot.name, slot.index - 1);
}

const Slot* find_slot(const std::vector<Slot>& slots, std::string_view name, uint32_t index) {
  for (const Slot& slot : slots) {
    if (slot.index == index && slot.name == name) return &slot;
  }
  return nullptr;
}

std::vector<std::string_view> paths_around(std::string_view module) {
  std::vector<std::string_view> paths{module};
  while (!module.empty()) {
    const size_t dot = module.rfind('.');
    module = module.substr(0, dot == std::string_view::npos ? 0 : dot);
    paths.push_back(module);
  }
  return paths;
}

std::string qualified_name(const Call& call) {
  if (call.module.empty()) return std::string(call.name);
  return fmt::format("{}.{}", call.module, call.name);
}

std::optional<double> as_number(const Scalar& scalar) {
  if (const auto* number = std::get_if<double>(&scalar)) return *number;
  if (const auto* number = std::get_if<int64_t>(&scalar)) return static_cast<double>(*number);
  return std::nullopt;
}

}  // namespace numprobe
