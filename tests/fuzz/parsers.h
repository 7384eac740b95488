// Each parser on any bytes, with all that it returns read once. Only Error may come of it.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <map>
#include <string>
#include <string_view>

#include "checkpoint/checkpoint.h"
#include "dialects/kernel_dump/ir.h"
#include "import/stored_tensor.h"
#include "judge/run_comparison.h"
#include "kernels/summarize.h"
#include "msprobe/commands/xlsx_reader.h"
#include "msprobe/dump/atb_tensor.h"
#include "msprobe/dump/reader.h"
#include "settings/configuration.h"
#include "trace/trace.h"

namespace numprobe::fuzz {

class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes) : descriptor_(memfd_create("input", 0)) {
    if (write(descriptor_, bytes.data(), bytes.size()) != std::ssize(bytes)) std::abort();
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  [[nodiscard]] std::string path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

 private:
  int descriptor_;
};

inline void touch(const TensorView& view) {
  if (element_count(view.layout.shape) < 100'000) summarize(view, *make_thread_pool(1));
}

// Mends the checksums first, or no changed record would get past them.
inline void read_trace(std::string_view input) {
  std::string bytes(input);
  for (size_t at = kFileHeaderBytes; at + kRecordHeaderBytes <= bytes.size();) {
    uint32_t length = 0;
    std::memcpy(&length, &bytes[at], sizeof length);
    const uint32_t sum = checksum(
        std::as_bytes(std::span(std::string_view(bytes).substr(at + kRecordHeaderBytes, length))));
    std::memcpy(&bytes[at + sizeof length], &sum, sizeof sum);
    at += aligned(kRecordHeaderBytes + length, kRecordAlignment);
  }
  const Trace trace(MemoryFile(bytes).path());
  for (const int64_t number : trace.steps()) {
    const Step step = trace.load(number);
    for (CallId id = 1; id < step.call_end(); ++id) std::ignore = step.source_of(id);
    for (ValueId id = 1; id < step.values.size(); ++id) std::ignore = step.item(id);
  }
}

inline void touch(const Checkpoint& checkpoint) {
  for (const NamedTensor& tensor : checkpoint.tensors) {
    for (const TensorPart& part : tensor.parts) touch(part.view);
  }
}

class TemporaryFolder {
 public:
  TemporaryFolder() { std::filesystem::create_directories(path_); }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / ("numprobe-fuzz-" + std::to_string(getpid()));
};

template <void (*kAdd)(std::span<const std::byte>, Checkpoint&)>
void read_checkpoint(std::string_view input) {
  Checkpoint checkpoint;
  kAdd(std::as_bytes(std::span(input)), checkpoint);
  touch(checkpoint);
}

// ".metadata", then a line "----", then "__0_0.distcp".
inline void read_distcp(std::string_view input) {
  constexpr std::string_view kDivider = "\n----\n";
  const TemporaryFolder folder;
  const std::string_view metadata = input.substr(0, input.find(kDivider));
  std::ofstream(folder.path() / ".metadata") << metadata;
  std::ofstream(folder.path() / "__0_0.distcp")
      << input.substr(std::min(metadata.size() + kDivider.size(), input.size()));
  Checkpoint checkpoint;
  add_distributed_tensors(folder.path() / ".metadata", checkpoint);
  if (checkpoint.tensors.empty()) throw Error("it has no tensor that can be read");
  touch(checkpoint);
}

// dump.json, stack.json and construct.json, separated by zero bytes. It is compared with itself.
inline void read_dump(std::string_view input) {
  const TemporaryFolder temporary;
  const std::filesystem::path& folder = temporary.path();
  for (const char* name : {"dump.json", "stack.json", "construct.json"}) {
    const std::string_view part = input.substr(0, input.find('\0'));
    if (!part.empty()) std::ofstream(folder / name) << part;
    input.remove_prefix(std::min(part.size() + 1, input.size()));
  }
  compare_runs(folder, folder, {{}, msprobe::reader()});
}

using Parser = void (*)(std::string_view);

// By the names of the folders in tests/data/fuzz.
inline std::map<std::string, Parser> parsers() {
  return {
      {"trace", &read_trace},
      {"pt", &read_checkpoint<add_torch_tensors>},
      {"ckpt", &read_checkpoint<add_mindspore_tensors>},
      {"safetensors", &read_checkpoint<add_safetensors>},
      {"npy", [](std::string_view input) { touch(read_npy(MemoryFile(input).path()).view); }},
      {"distcp", &read_distcp},
      {"atb",
       [](std::string_view input) { touch(msprobe::atb_tensor(std::as_bytes(std::span(input)))); }},
      {"dump", &read_dump},
      {"xlsx", [](std::string_view input) { msprobe::read_xlsx(MemoryFile(input).path()); }},
      {"ir", [](std::string_view input) { parse_ir(input); }},
      {"shell", [](std::string_view input) { read_shell_script(input); }}};
}

// Returns false if the input was refused.
inline bool feed(Parser parser, std::string_view input) {
  try {
    parser(input);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace numprobe::fuzz
