// MindSpore's .ir files, as far as they tell what a dumped kernel is.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace numprobe {

inline constexpr uintmax_t kMaxIrBytes = uintmax_t{2} << 30;
inline constexpr size_t kMostIrArguments = size_t{1} << 20;  // Of one node.

struct IrFrame {
  std::string file;
  uint32_t line = 0;
  std::string function;
  std::string code;

  [[nodiscard]] bool in_framework() const;
};

struct IrArgument {
  enum class Kind : uint8_t {
    kComputed,
    kConstant,
    kInput,      // Of the graph.
    kWeight,     // Its value, loaded.
    kReference,  // A weight that the kernel may write.
  };

  Kind kind = Kind::kConstant;
  std::string weight;
};

struct IrNode {
  std::string scope;  // Such as "Default/fc-Dense/MatMul-op0".
  std::string id;
  std::string forward_id;  // For a backward kernel, the id of the one that it differentiates.
  std::vector<IrArgument> arguments;
  std::vector<IrFrame> stack;  // The outermost first.
};

// The nodes that have a scope. Throws Error, whose message begins with the line.
std::vector<IrNode> parse_ir(std::string_view text);

// Throws Error, which names the file and the line.
std::vector<IrNode> read_ir(const std::filesystem::path& path);

}  // namespace numprobe
