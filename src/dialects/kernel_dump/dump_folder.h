// The files in which MindSpore dumps the kernels of its graphs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "dialects/kernel_dump/kernel_map.h"
#include "import/step_builder.h"
#include "import/unread.h"

namespace numprobe {

// One input or output of one run of a kernel.
struct DumpedTensor {
  std::string type;    // Such as "MatMul".
  std::string kernel;  // Its scope, perhaps in a file's spelling.
  uint64_t time = 0;
  bool is_output = false;
  uint32_t slot = 0;
  std::filesystem::path file;  // Empty if there are only statistics.
  ImportedTensor described;    // As far as the file's name or the statistics tell.

  // On a CPU or a GPU the weights are dumped too, as the step leaves them.
  [[nodiscard]] bool is_weight() const { return type == "Parameter"; }
};

// The folders that hold tensors or statistics, by rank and step.
using DumpFolders = std::map<int, std::map<int64_t, std::vector<std::filesystem::path>>>;

DumpFolders find_dump_folders(const std::filesystem::path& root);

// In the order of time.
std::vector<DumpedTensor> list_dumped(const std::vector<std::filesystem::path>& folders,
                                      Unread& unread);

// Where `numprobe map` keeps the IR that it was given.
std::filesystem::path added_ir_folder(const std::filesystem::path& root);

// Adds the IR that lies with the dump: what was added, then what MindSpore wrote for the rank.
void add_ir_of_dump(KernelMap& map, const std::filesystem::path& root, int rank, Unread& unread);

}  // namespace numprobe
