#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "dialects/kernel_dump/ir.h"

namespace numprobe {

// Finds a dumped kernel in the IR of its graph.
class KernelMap {
 public:
  // Later files add only the kernels that earlier ones lack. Throws Error.
  void add(const std::filesystem::path& ir);

  // `kernel` is a scope, or its spelling in a file's name. Null if the IR has none.
  [[nodiscard]] const IrNode* find(std::string_view kernel) const;
  // The kernel that `node` differentiates, if that is known.
  [[nodiscard]] const IrNode* forward_of(const IrNode& node) const;
  // A backward kernel has that of its forward one.
  [[nodiscard]] const std::vector<IrFrame>& stack_of(const IrNode& node) const;

 private:
  std::unordered_map<std::string, IrNode> nodes_;
  std::unordered_map<std::string, const IrNode*> by_id_;
};

// A scope or a parameter's name as MindSpore spells it in a file's name.
std::string file_spelling(std::string_view name);

// The path of the cell in a scope or in its file spelling: "blocks.0.fc".
std::string module_in_scope(std::string_view scope);

// `path` itself, or the files in that folder which describe graphs as they were run.
std::vector<std::filesystem::path> ir_files_at(const std::filesystem::path& path);

}  // namespace numprobe
