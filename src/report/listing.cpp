#include "report/listing.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/number_set.h"
#include "base/text.h"
#include "graph/data_flow.h"
#include "kernels/row_major_reader.h"
#include "match/measure.h"
#include "result/finding.h"

namespace numprobe {
namespace {

std::string size_text(size_t bytes) {
  const auto size = static_cast<double>(bytes);
  return size < 1e6 ? fmt::format("{:.0f} kB", size / 1e3) : fmt::format("{:.1f} MB", size / 1e6);
}

std::string type_text(const Step& step, ValueId id) {
  const Value& value = step.values[id];
  return fmt::format("%{} {}{}", id, info(value.dtype).name, to_string(Scalar(value.shape())));
}

std::string statistics_text(const Step& step, ValueId id) {
  const Summary* summary = step.statistics_of(id);
  if (summary == nullptr)
    return step.values[id].origin == Origin::kUninitialized ? "uninitialised" : "not read";
  std::vector<std::string> parts;
  if (summary->ordinary() > 0) {
    parts.push_back(fmt::format("min {:.6g}, max {:.6g}, mean {:.6g}, norm {:.6g}", summary->min,
                                summary->max, summary->mean, Magnitude::of(step, id).norm));
  }
  for (const auto& [count, name] :
       {std::pair(summary->nans, "NaN"), std::pair(summary->positive_infs, "+Inf"),
        std::pair(summary->negative_infs, "-Inf"), std::pair(summary->masks, "masked"),
        std::pair(summary->zeros, "zero")}) {
    if (count > 0) parts.push_back(fmt::format("{} {}", grouped(count), name));
  }
  return parts.empty() ? "empty" : fmt::format("{}", fmt::join(parts, ", "));
}

std::string call_title(const Step& step, CallId id) {
  const Call& call = step.calls[id];
  const Place place = place_of(step, id);
  if (!place.parameter.empty()) return fmt::format("{} {}", to_string(call.kind), place.parameter);
  if (call.kind == CallKind::kSaved) return fmt::format("saved '{}'", call.name);
  const bool names_module = !call.module.empty() &&
                            (!call.is_operation() || call.module != step.calls[call.parent].module);
  return names_module ? fmt::format("{} {}", call.name, call.module) : std::string(call.name);
}

void write_slots(Sheet& sheet, const Step& step, std::string_view label,
                 const std::vector<Slot>& slots) {
  for (const Slot& slot : slots) {
    if (slot.value == 0) {
      sheet.row(std::exchange(label, ""),
                fmt::format("{} = {}", slot_label(slot), to_string(slot.scalar)));
      continue;
    }
    const Value& value = step.values[slot.value];
    const bool is_input = &slots != &step.calls[value.producer].outputs && value.producer != 0;
    sheet.row(std::exchange(label, ""),
              fmt::format("{}: {}{}", slot_label(slot), type_text(step, slot.value),
                          is_input ? fmt::format(" from call {}", value.producer) : ""));
    sheet.unbroken_row("", "  " + statistics_text(step, slot.value));
  }
}

std::string origin_text(const Step& step, const Value& value) {
  if (value.producer != 0)
    return fmt::format("call {}: {}", value.producer, call_title(step, value.producer));
  if (value.base != 0) return fmt::format("a view of %{}", value.base);
  if (value.origin == Origin::kAssembled)
    return fmt::format("the memory of %{}", fmt::join(*value.parents, ", %"));
  return value.origin == Origin::kExternal ? "there before the step, or made outside the framework"
                                           : "work that was not recorded";
}

}  // namespace

std::vector<std::string_view> flag_names(const Call& call) {
  constexpr std::array kNames{"view",       "random",       "allocates",
                              "recomputed", "not selected", "gradient altered by recording",
                              "custom",     "failed"};
  std::vector<std::string_view> names;
  for (size_t bit = 0; bit < kNames.size(); ++bit) {
    if ((call.flags >> bit & 1) != 0) names.emplace_back(kNames[bit]);
  }
  if (!call.finished) names.emplace_back("unfinished");
  return names;
}

std::string describe_run(const Run& run, const Step* step) {
  const Trace& trace = run.first();
  size_t bytes = 0;
  for (const auto& [rank, one] : run.traces()) bytes += one.bytes();
  Sheet sheet;
  sheet.line(run.path().string());
  sheet.row("Framework", trace.fact("framework"));
  sheet.row("Level", trace.fact("level"));
  sheet.row("Selection", trace.fact("selection"));
  sheet.row("Ranks",
            fmt::format("{} (of {})", format_ranges(run.ranks()), trace.process().world_size));
  sheet.row("Steps", format_ranges(run.steps()));
  sheet.row("Size", size_text(bytes));
  if (step != nullptr) {
    std::map<CallKind, int64_t> kinds;
    for (CallId id = 1; id < step->call_end(); ++id) ++kinds[step->calls[id].kind];
    std::vector<std::string> counts;
    for (const auto& [kind, count] : kinds) {
      const bool is_noun =
          kind != CallKind::kBackward && kind != CallKind::kSaved && kind != CallKind::kOptimizer;
      counts.push_back(
          counted(count, fmt::format("{}{}", to_string(kind), is_noun ? "" : " call")));
    }
    const auto values_that = [&](const auto& test) {
      return std::ranges::count_if(step->values, test);
    };
    sheet.line(fmt::format("Step {} of rank {}{}", step->number, step->rank,
                           step->finished ? "" : " (unfinished)"));
    sheet.row("Calls", fmt::format("{}", fmt::join(counts, ", ")));
    sheet.row("Tensors",
              fmt::format(
                  "{} summarised, {} kept whole, {} with NaN or Inf",
                  grouped(values_that([](const Value& value) { return value.summary != nullptr; })),
                  grouped(values_that([](const Value& value) { return value.content != nullptr; })),
                  grouped(values_that([](const Value& value) {
                    return value.summary && value.summary->non_finite() > 0;
                  }))));
    const auto altered =
        std::ranges::find_if(step->calls, [](const Call& call) { return call.has(kAltered); });
    if (altered != step->calls.end())
      sheet.row("Note", fmt::format("Recording may change the last bits of the gradient of {}.",
                                    altered->name));
  }
  for (const std::string& caveat : run.caveats()) sheet.row("Note", caveat);
  return sheet.text();
}

std::string list_calls(const Step& step, const std::vector<CallId>& calls) {
  constexpr size_t kMostIndent = 32;
  std::vector<size_t> depths(step.calls.size());
  for (CallId id = 1; id < step.call_end(); ++id) {
    if (const CallId parent = step.calls[id].parent)
      depths[id] = std::min(depths[parent] + 1, kMostIndent);
  }
  Sheet sheet;
  for (const CallId id : calls) {
    const Call& call = step.calls[id];
    std::string line = fmt::format("{:>6} {:<9} {:{}}{}", id, to_string(call.phase), "",
                                   depths[id] + 1, call_title(step, id));
    if (const auto tensors = tensors_in(call.outputs); !tensors.empty()) {
      const Summary* summary = step.statistics_of(tensors[0]->value);
      line += " -> " + type_text(step, tensors[0]->value);
      if (summary != nullptr)
        line += fmt::format(" norm {:.4g}", Magnitude::of(step, tensors[0]->value).norm);
      if (summary != nullptr && summary->non_finite() > 0)
        line += summary->nans > 0 ? " NaN" : " Inf";
      if (tensors.size() > 1) line += fmt::format(" +{}", tensors.size() - 1);
    }
    if (const auto flags = flag_names(call); !flags.empty())
      line += fmt::format(" ({})", fmt::join(flags, ", "));
    if (!call.is_state() && call.kind != CallKind::kGradient)
      line += "  " + place_of(step, id).source.brief();
    sheet.line(line.substr(0, line.find_last_not_of(' ') + 1));
  }
  return sheet.text();
}

std::string describe_call(const Step& step, CallId id) {
  if (id == 0 || id >= step.call_end()) {
    throw Error(fmt::format("Step {} has no call {} (has 1-{}). --calls lists them.", step.number,
                            id, step.call_end() - 1));
  }
  const Call& call = step.calls[id];
  Sheet sheet;
  sheet.line(fmt::format("Call {} of step {}, rank {}: {} {}", id, step.number, step.rank,
                         to_string(call.kind), call.name));
  sheet.row("Module", call.module);
  sheet.row("Phase", to_string(call.phase));
  sheet.row("Flags", fmt::format("{}", fmt::join(flag_names(call), ", ")));
  if (call.parent != 0)
    sheet.row("Inside", fmt::format("call {}: {}", call.parent, call_title(step, call.parent)));
  const CallId forward = forward_of(step, id);
  if (forward != 0 && forward != id)
    sheet.row("Forward", fmt::format("call {}: {}", forward, call_title(step, forward)));
  write_slots(sheet, step, "Inputs", call.inputs);
  write_slots(sheet, step, "Outputs", call.outputs);
  std::string_view label = "Stack";
  for (StackId stack = call.stack != 0 ? call.stack : step.calls[call.parent].stack; stack != 0;
       stack = step.frames[stack].caller) {
    const Frame& frame = step.frames[stack];
    if (frame.in_framework) continue;
    sheet.unbroken_row(std::exchange(label, ""),
                       fmt::format("{}:{} in {}", frame.file, frame.line, frame.function));
    if (!frame.code.empty()) sheet.unbroken_row("", fmt::format("  {}", frame.code));
  }
  return sheet.text();
}

std::string describe_value(const Step& step, ValueId id) {
  constexpr int64_t kMostElements = 32;
  if (id == 0 || id >= step.values.size()) {
    throw Error(fmt::format("Step {} has no tensor {} (has 1-{}).", step.number, id,
                            step.values.size() - 1));
  }
  const Value& value = step.values[id];
  Sheet sheet;
  sheet.line(
      fmt::format("Tensor {} of step {}, rank {}", type_text(step, id), step.number, step.rank));
  sheet.row("From", origin_text(step, value));
  sheet.row("Strides", to_string(Scalar(value.layout->strides)));
  if (value.shard) {
    sheet.row("Shard", fmt::format("{} at {} of {}", value.shard->partial ? "a term" : "the part",
                                   to_string(Scalar(value.shard->offset)),
                                   to_string(Scalar(value.shard->whole_shape))));
  }
  sheet.row("Values", statistics_text(step, id));
  if (value.summary) sheet.row("Digest", fmt::format("{:016x}", value.summary->digest));
  std::vector<CallId> users;
  for (CallId call = 1; call < step.call_end(); ++call) {
    if (std::ranges::count(step.calls[call].inputs, id, &Slot::value) > 0) users.push_back(call);
  }
  if (!users.empty()) sheet.row("Used by", fmt::format("call {}", fmt::join(users, ", ")));
  if (value.content != nullptr) {
    const TensorView real = as_real(value.content_view());
    const int64_t count = element_count(real.layout.shape);
    sheet.row("Elements",
              fmt::format("{:.7g}{}",
                          fmt::join(read_numbers(real, 0, std::min(count, kMostElements)), " "),
                          count > kMostElements ? " ..." : ""));
  }
  return sheet.text();
}

}  // namespace numprobe
