// What a run holds, for `numprobe show`.
#pragma once

#include <string>
#include <vector>

#include "trace/run.h"

namespace numprobe {

// `step` is the one whose calls are counted.
std::string describe_run(const Run& run, const Step* step);

std::string list_calls(const Step& step, const std::vector<CallId>& calls);

// These throw Error for an id that the step does not have.
std::string describe_call(const Step& step, CallId id);
std::string describe_value(const Step& step, ValueId id);

// The run, and the given calls of `step` with their tensors.
std::string run_to_json(const Run& run, const Step* step, const std::vector<CallId>& calls);

// The names of a call's flags.
std::vector<std::string_view> flag_names(const Call& call);

}  // namespace numprobe
