// Refuses a golden run that cannot be followed, before the first step.
#pragma once

#include <span>

#include "record/options.h"
#include "trace/run.h"

namespace numprobe {

// The run `options.follow`, for a recording into `output`. These throw Error, with the command that
// records the right one.
Run open_golden(const RecordOptions& options, const std::filesystem::path& output);

// The golden trace that `compare` will hold this process against.
const Trace& golden_trace(const Run& golden, Process process);

// `sizes` are the numbers of elements of a model's parameters and buffers.
void check_model(const Trace& golden, std::span<const int64_t> sizes);

}  // namespace numprobe
