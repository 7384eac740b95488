// Level "kernel": MindSpore itself dumps the kernels of its graphs, as its configuration says.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace numprobe {

struct RecordOptions;

// docs/mindspore.md describes each setting.
struct KernelDumpOptions {
  enum class Data : uint8_t { kTensors, kStatistics, kBoth };
  enum class Trigger : uint8_t { kAlways, kOverflow, kException };

  std::optional<Data> data;  // By the option `tensors` and the device if not given.
  std::vector<std::string> statistics{"max", "min", "avg", "l2norm"};
  bool on_device = false;
  bool low_precision = false;
  bool asynchronous = false;
  Trigger trigger = Trigger::kAlways;
  bool graph_engine = false;
  bool step_hooks = false;
};

// MindSpore's count of steps is set to this when the recording ends; no dump includes it.
inline constexpr int64_t kStepPastAnyDump = 1'000'000'000;

inline constexpr std::string_view kNoKernelWasDumped =
    "MindSpore dumped no kernel. It dumps only compiled graphs (jit or graph mode), in the chosen "
    "steps, and only if the recording begins before the process compiles its first graph.";

// Writes the JSON that a rank's MindSpore is to read into `run`, and returns its path. Throws Error
// for what `device` ("Ascend", "GPU", "CPU") cannot do.
std::filesystem::path configure_kernel_dump(const RecordOptions& options,
                                            const std::filesystem::path& run, int rank,
                                            std::string_view device);

bool is_configured_for_kernel_dump(const std::filesystem::path& run);

// The folders that MindSpore has written in `run`, one for each rank.
std::vector<std::filesystem::path> kernel_dumps_in(const std::filesystem::path& run);

}  // namespace numprobe
