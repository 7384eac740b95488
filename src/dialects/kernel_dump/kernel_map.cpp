#include "dialects/kernel_dump/kernel_map.h"

#include <algorithm>
#include <array>

namespace numprobe {

namespace fs = std::filesystem;

void KernelMap::add(const fs::path& ir) {
  for (IrNode& node : read_ir(ir)) {
    std::string key = file_spelling(node.scope);
    const auto [entry, is_new] = nodes_.emplace(std::move(key), std::move(node));
    const IrNode& added = entry->second;
    // The loads of a kernel's weights may share its id.
    if (is_new && !added.id.empty() && added.forward_id.empty() && !added.stack.empty()) {
      by_id_.emplace(added.id, &added);
    }
  }
}

const IrNode* KernelMap::find(std::string_view kernel) const {
  const auto found = nodes_.find(file_spelling(kernel));
  return found == nodes_.end() ? nullptr : &found->second;
}

const IrNode* KernelMap::forward_of(const IrNode& node) const {
  const auto found = by_id_.find(node.forward_id);
  return found == by_id_.end() ? nullptr : found->second;
}

const std::vector<IrFrame>& KernelMap::stack_of(const IrNode& node) const {
  const IrNode* forward = forward_of(node);
  return (forward != nullptr ? *forward : node).stack;
}

std::string file_spelling(std::string_view name) {
  std::string spelling(name);
  std::ranges::replace_if(spelling, [](char c) { return c == '/' || c == '.' || c == ' '; }, '_');
  return spelling;
}

// Each cell is "name-Class" and ends in a separator; the kernel itself, "MatMul-op0", does not.
std::string module_in_scope(std::string_view scope) {
  constexpr std::array<std::string_view, 3> kWrapped{"network", "_backbone", "_network"};
  constexpr std::string_view kRoot = "Default";
  const char separator = scope.find('/') != std::string_view::npos ? '/' : '_';
  if (scope.find(kRoot) == std::string_view::npos) return "";
  scope.remove_prefix(std::min(scope.find(kRoot) + kRoot.size() + 1, scope.size()));
  std::string path;
  for (size_t end = 0; (end = scope.find(separator, scope.find('-'))) != std::string_view::npos;) {
    const std::string_view name = scope.substr(0, scope.find('-'));
    if (name.find('/') != std::string_view::npos) break;
    if (!path.empty() || std::ranges::count(kWrapped, name) == 0) {
      path.append(path.empty() ? "" : ".").append(name);
    }
    scope.remove_prefix(end + 1);
  }
  return path;
}

std::vector<fs::path> ir_files_at(const fs::path& path) {
  if (!fs::is_directory(path)) return {path};
  std::vector<fs::path> all;
  std::vector<fs::path> built;
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    if (entry.path().extension() != ".ir") continue;
    all.push_back(entry.path());
    if (entry.path().filename().string().find("graph_build") != std::string::npos) {
      built.push_back(entry.path());
    }
  }
  std::vector<fs::path>& chosen = built.empty() ? all : built;
  std::ranges::sort(chosen);
  return chosen;
}

}  // namespace numprobe
