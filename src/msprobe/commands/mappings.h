// What the user's YAML files say about how the two dumps correspond.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace numprobe::msprobe {

// From the target's name to the golden one.
using Renames = std::map<std::string, std::string>;

struct ApiMapping {
  std::string golden_api;  // Such as "Torch.add".
  Renames arguments;
  Renames outputs;
  Renames parameters;
  Renames gradients;
};

struct Mappings {
  std::map<std::string, ApiMapping> apis;
  Renames cells;                                         // "path.Class", or a part of it.
  Renames data;                                          // Rows, or whole entries.
  std::optional<std::map<std::string, Renames>> layers;  // Children, by the class of their parent.
  bool is_fuzzy = false;

  [[nodiscard]] bool empty() const {
    return apis.empty() && cells.empty() && data.empty() && !layers && !is_fuzzy;
  }
};

// These throw Error, which names the file and the line.
Renames read_renames(const std::filesystem::path& file);
std::map<std::string, ApiMapping> read_api_mappings(const std::filesystem::path& file);
std::map<std::string, Renames> read_layer_mappings(const std::filesystem::path& file);

}  // namespace numprobe::msprobe
