// A call as every part of numprobe sees it. The numbers of enums and flags are stored in traces.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/shared.h"
#include "tensor/layout.h"

namespace numprobe {

// Calls and values are numbered from 1 within their step, stacks within their trace; 0 is "none".
using CallId = uint32_t;
using ValueId = uint32_t;
using StackId = uint32_t;

enum class Phase : uint8_t {
  kInput = 0,
  kForward = 1,
  kBackward = 2,
  kOptimizer = 3,
  kLast = kOptimizer,
};

enum class CallKind : uint8_t {
  kModule = 0,
  kOperator = 1,
  kCollective = 2,
  kBackward = 3,   // One pass of the autograd engine.
  kNode = 4,       // The backward of one forward operator.
  kOptimizer = 5,  // One optimizer step.
  kUpdate = 6,     // What an optimizer step did to one parameter.
  kParameter = 7,
  kBuffer = 8,
  kGradient = 9,  // A parameter's gradient after a backward pass.
  kSaved = 10,    // A value that the user named.
  kRegion = 11,   // Compiled code, seen only at its boundary.
  kApi = 12,      // A framework function, above its operators.
  kLast = kApi,
};

constexpr bool is_operation(CallKind kind) {
  return kind == CallKind::kOperator || kind == CallKind::kCollective;
}

// Calls of these kinds are named after a parameter or buffer.
constexpr bool concerns_parameter(CallKind kind) {
  return kind == CallKind::kParameter || kind == CallKind::kBuffer || kind == CallKind::kGradient ||
         kind == CallKind::kUpdate;
}

enum CallFlag : uint16_t {
  kView = 1 << 0,        // Returns other views of its input's memory.
  kRandom = 1 << 1,      // May draw random numbers.
  kAllocates = 1 << 2,   // Returns uninitialised memory.
  kRecomputed = 1 << 3,  // Forward work repeated during backward.
  kOutline = 1 << 4,     // Not selected: recorded without values, to keep the tree whole.
  kAltered = 1 << 5,     // Recording is known to change the low bits of its results.
  kCustom = 1 << 6,   // A backward function that the user wrote, or a region for one's own kernels.
  kFailed = 1 << 7,   // Raised an exception.
  kTracked = 1 << 8,  // Autograd made a backward node for it, which may never run.
  // A module that a graph's metadata names. If it has no slots, the reader finds its boundary.
  kFromMetadata = 1 << 9,
};

// An argument that says how to compute and not what: a dtype, a device, a memory format.
struct Setting {
  std::string text;

  bool operator==(const Setting&) const = default;
};

using Scalar = std::variant<std::monostate, bool, int64_t, double, std::string, Dims, Setting>;

// One argument or result: a tensor if `value` is set, else `scalar`.
struct Slot {
  Slot() = default;
  Slot(std::string_view label, uint32_t place, ValueId tensor, Shared<Scalar> other)
      : name(label), index(place & kMaxIndex), value(tensor), scalar(std::move(other)) {}

  static constexpr uint32_t kMaxIndex = INT32_MAX;

  std::string_view name;
  uint32_t index : 31 = 0;  // 1 + the position in a list of that name; 0 if it is not in a list.
  bool requires_grad : 1 = false;  // Recorded only for calls of kind kApi and their modules.
  ValueId value = 0;
  Shared<Scalar> scalar;

  // Null if it holds something else.
  template <typename T>
  [[nodiscard]] const T* as() const {
    return std::get_if<T>(&*scalar);
  }
};

// Its text belongs to the trace or recorder that it came from.
struct Call {
  CallKind kind = CallKind::kOperator;
  Phase phase = Phase::kForward;
  uint16_t flags = 0;
  bool finished = false;
  CallId parent = 0;
  CallId forward = 0;       // For backward work, the call that it differentiates.
  StackId stack = 0;        // For backward work, only frames inside the backward pass.
  std::string_view name;    // An operator, a class, or a parameter's name within its module.
  std::string_view module;  // Dotted path from the root model.
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;

  [[nodiscard]] bool has(CallFlag flag) const { return (flags & flag) != 0; }
  [[nodiscard]] bool is_operation() const { return numprobe::is_operation(kind); }
  [[nodiscard]] bool is_state() const {
    return kind == CallKind::kParameter || kind == CallKind::kBuffer;
  }
};

// The name of a call of kind kApi that tells how the result of its `forward` moved in a rerun.
inline constexpr std::string_view kPerturbationCall = "perturbation";

// The name of one in a module whose operators are not seen. Its inputs are the module's settings.
inline constexpr std::string_view kAttributesCall = "attributes";

// The name of a module's tensors where its boundary was found from a graph's data flow. They are
// in no order, and may be more or fewer than the module takes and returns.
inline constexpr std::string_view kUnnamed = "unnamed";

// The argument, a Setting, that holds the name of an exported graph's node.
inline constexpr std::string_view kNodeArgument = "node name";

// A stack is its innermost frame and the stack of that frame's caller.
struct Frame {
  StackId caller = 0;
  uint32_t line = 0;
  bool in_framework = false;
  std::string_view file;
  std::string_view function;
  std::string_view code;
};

std::string_view to_string(Phase phase);
std::string_view to_string(CallKind kind);
std::string to_string(const Scalar& scalar);
std::optional<double> as_number(const Scalar& scalar);

// "weight", or "tensors[2]" for the third of a list.
std::string slot_label(const Slot& slot);

// The slot called `name`, or null.
const Slot* find_slot(const std::vector<Slot>& slots, std::string_view name, uint32_t index = 0);

// A module's path and those of the modules around it, out to the root's empty one.
std::vector<std::string_view> paths_around(std::string_view module);

// A parameter's, buffer's, gradient's or update's name from the root, such as "fc.weight".
std::string qualified_name(const Call& call);

}  // namespace numprobe
