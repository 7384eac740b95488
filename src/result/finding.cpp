#include "result/finding.h"

#include <fmt/format.h>

#include <array>

namespace numprobe {

std::string_view to_string(Cause cause) {
  constexpr std::array kNames{
      "input",         "weight",        "argument",    "numerics",     "non-finite",
      "random",        "shape",         "extra-work",  "missing-work", "other-work",
      "wiring",        "inside",        "unseen",      "update",       "one-sided",
      "precision",     "batching",      "replicas",    "bias",         "non-deterministic",
      "crash",         "hang",          "sensitive",   "spike",        "collapse",
      "dead-gradient", "never-updated", "lost-update", "tolerance"};
  static_assert(kNames.size() == static_cast<size_t>(Cause::kLast) + 1);
  return kNames[static_cast<size_t>(cause)];
}

std::string Source::brief() const {
  if (file.empty()) return "";
  return fmt::format("{}:{}", file.substr(file.find_last_of("/\\") + 1), line);
}

Place place_of(const Step& step, CallId id) {
  const Call& call = step.calls[id];
  Place place;
  place.step = step.number;
  place.rank = step.rank;
  place.call = id;
  place.phase = call.phase;
  place.recomputed = call.has(kRecomputed);
  place.module = call.module;
  place.op = call.name;
  if (id < step.entries.size()) place.entry = step.entries[id];
  if (concerns_parameter(call.kind)) {
    place.parameter = qualified_name(call);
    place.op = to_string(call.kind);
    if (call.kind == CallKind::kUpdate)
      place.op = fmt::format("{}.step", step.calls[call.parent].name);
  }
  const Call& parent = step.calls[call.parent];
  if (call.phase == Phase::kBackward && parent.kind == CallKind::kNode) {
    place.node = parent.name;
    // The user knows a backward that they wrote by its own name.
    if (parent.has(kCustom) && call.kind != CallKind::kRegion && call.forward == 0)
      place.op = parent.name;
  }
  if (const Slot* node = find_slot(call.inputs, kNodeArgument))
    place.node = to_string(node->scalar);
  if (const Frame* frame = step.source_of(id)) {
    place.source = {std::string(frame->file), frame->line, std::string(frame->code)};
  }
  return place;
}

std::string describe(const Place& place) {
  return place.module.empty() ? place.op : fmt::format("{} in {}", place.op, place.module);
}

}  // namespace numprobe
