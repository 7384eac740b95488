// The JSON files in which msprobe 8.x and 26.x describe one step of one rank.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tensor/layout.h"

namespace numprobe {

// "Functional.linear.0.forward", "Module.blocks.0.fc.Linear.backward.1" or "loss.0.debug".
struct EntryName {
  enum class Direction : uint8_t { kForward, kBackward, kParametersGrad, kDebug, kUnknown };

  std::string prefix;  // Such as Functional, Module or Cell. Empty for a saved variable.
  std::string path;    // Of a module, or the attribute that holds a MindSpore primitive.
  std::string name;    // The API, the class or the variable.
  Direction direction = Direction::kUnknown;
  int64_t number = 0;

  static EntryName parse(std::string_view full_name);
  [[nodiscard]] bool is_module() const { return prefix == "Module" || prefix == "Cell"; }
};

// As msprobe spells it: "forward", "parameters_grad".
std::string_view to_string(EntryName::Direction direction);

// One value among an entry's arguments and results.
struct DumpLeaf {
  // In backward, the inputs are the gradients of the forward outputs and the outputs those of the
  // forward inputs. Gradients of parameters are kParameter; a saved variable is kOutput.
  enum class Side : uint8_t { kInput, kKeyword, kParameter, kOutput };
  enum class Kind : uint8_t { kNull, kTensor, kScalar };

  struct Index {
    std::string key;
    int position = -1;  // In a list; -1 for a key.

    [[nodiscard]] std::string text() const { return position < 0 ? key : std::to_string(position); }
  };

  Side side = Side::kInput;
  Kind kind = Kind::kNull;
  std::vector<Index> path;
  std::string type;  // "torch.Tensor", "int", "slice"; empty for a field of a P2POp.

  std::string dtype;
  Dims shape;
  std::optional<double> max;
  std::optional<double> min;
  std::optional<double> mean;
  std::optional<double> norm;
  bool has_integer_extremes = false;  // Max and Min were written without a fraction.
  std::optional<bool> requires_grad;
  std::string md5;
  std::string data_name;

  std::string value;             // A scalar as Python prints it: "True", "2.0", "[0, 1]".
  std::optional<double> number;  // If it is a number or a bool.
};

struct DumpEntry {
  std::string full_name;
  EntryName name;
  bool is_recompute = false;
  std::vector<DumpLeaf> leaves;  // In the file's order.
  size_t offset = 0;             // For json_value_at().
};

struct MsprobeDump {
  std::string task;
  std::string framework;  // pytorch, mindspore or mindtorch.
  std::filesystem::path folder;
  std::vector<DumpEntry> entries;  // In the file's order: a module follows what it calls.
  bool is_cut_off = false;

  // Empty if the leaf names none. The file need not exist.
  [[nodiscard]] std::filesystem::path tensor_file(const DumpLeaf& leaf) const;
};

// Reads a dump.json or a debug.json. Throws Error, which names the file.
MsprobeDump read_msprobe_dump(const std::filesystem::path& path);

struct DumpFrame {
  std::string text;  // As written.
  std::string file;
  uint32_t line = 0;
  std::string function;
  std::string code;
};

struct DumpStacks {
  std::vector<std::vector<DumpFrame>> stacks;  // In each, the innermost frame first.
  std::unordered_map<std::string, size_t> by_entry;

  // Null if there is none, as for all backward entries.
  [[nodiscard]] const std::vector<DumpFrame>* find(const std::string& entry) const;
};

// By the child's name, which may be that of a call without an entry. The parent is empty at the
// top, and may be "optimizer" or "clip_grad".
using DumpParents = std::unordered_map<std::string, std::string>;

// These read stack.json and construct.json in `folder`. A missing file gives nothing, a cut-off
// one what is whole. They throw Error if it is not JSON.
DumpStacks read_msprobe_stacks(const std::filesystem::path& folder);
DumpParents read_msprobe_parents(const std::filesystem::path& folder);

}  // namespace numprobe
