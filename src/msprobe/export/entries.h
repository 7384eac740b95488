// A step as the entries of msprobe's files.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "msprobe/export/dump_config.h"
#include "trace/trace.h"

namespace numprobe {

struct Entry {
  enum class Type : uint8_t { kForward, kBackward, kParameterGradients, kDebug };

  std::string name;  // Such as "Functional.linear.0.forward".
  Type type = Type::kForward;
  CallId call = 0;
  bool is_module = false;
  std::string_view api;  // Such as "Functional.linear"; empty for other entries.
  std::string parent;    // The name of the entry around it.
  int64_t micro_step = 0;
  std::optional<Crop> request;  // The tokens of request_id.
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::vector<Slot> parameters;
};

struct StepEntries {
  std::vector<Entry> entries;                 // In the order in which they ended.
  std::optional<int64_t> highest_micro_step;  // Set under Megatron.
};

// Of the modules, the APIs or the saved values, as the level says. Operators stand in for APIs in a
// trace that has none.
StepEntries entries_of(const Trace& trace, const Step& step, const DumpConfig& config);

// Which entries scope, list, data_mode and risk_level leave for dump.json.
std::vector<const Entry*> chosen_entries(const StepEntries& step, const DumpConfig& config);

}  // namespace numprobe
