#include <fmt/format.h>

#include <array>

#include "base/json_writer.h"
#include "graph/data_flow.h"
#include "report/listing.h"
#include "result/finding.h"

namespace numprobe {
namespace {

void write_summary(JsonWriter& json, const Summary& summary) {
  json.key("min").value(summary.min);
  json.key("max").value(summary.max);
  json.key("mean").value(summary.mean);
  json.key("norm").value(summary.norm);
  json.key("nans").value(summary.nans);
  json.key("positive_infs").value(summary.positive_infs);
  json.key("negative_infs").value(summary.negative_infs);
  json.key("masks").value(summary.masks);
  json.key("zeros").value(summary.zeros);
  json.key("digest").value(fmt::format("{:016x}", summary.digest));
}

void write_slot(JsonWriter& json, const Step& step, const Slot& slot) {
  constexpr std::array kOrigins{"result", "external", "assembled", "unseen", "uninitialized"};
  json.key("name").value(slot_label(slot));
  if (slot.value == 0) return json.key("scalar").value(to_string(slot.scalar));
  const Value& value = step.values[slot.value];
  json.key("tensor").value(slot.value);
  json.key("dtype").value(info(value.dtype).name);
  json.key("shape").array(value.shape());
  json.key("origin").value(kOrigins[static_cast<size_t>(value.origin)]);
  json.key("producer").value(value.producer);
  json.key("view_of").value(value.base);
  json.key("kept").value(value.content != nullptr);
  if (value.summary) write_summary(json, *value.summary);
}

void write_call(JsonWriter& json, const Step& step, CallId id) {
  const Call& call = step.calls[id];
  const auto write_slots = [&](const Slot& slot) {
    json.object([&] { write_slot(json, step, slot); });
  };
  json.key("id").value(id);
  json.key("kind").value(to_string(call.kind));
  json.key("name").value(call.name);
  json.key("module").value(call.module);
  json.key("phase").value(to_string(call.phase));
  json.key("parent").value(call.parent);
  json.key("forward").value(call.phase == Phase::kBackward ? forward_of(step, id) : 0);
  json.key("flags").array(flag_names(call));
  json.key("source").text_or_null(place_of(step, id).source.brief());
  json.key("inputs").array(call.inputs, write_slots);
  json.key("outputs").array(call.outputs, write_slots);
}

}  // namespace

std::string run_to_json(const Run& run, const Step* step, const std::vector<CallId>& calls) {
  JsonWriter json;
  json.object([&] {
    json.key("run").value(run.path().string());
    json.key("ranks").array(run.ranks());
    json.key("steps").array(run.steps());
    json.key("facts").object([&] {
      for (const auto& [key, fact] : run.first().facts()) json.key(key).value(fact);
    });
    json.key("notes").array(run.caveats());
    json.key("calls").array(calls,
                            [&](CallId id) { json.object([&] { write_call(json, *step, id); }); });
  });
  return json.text();
}

}  // namespace numprobe
