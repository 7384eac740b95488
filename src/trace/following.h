// How a trace shows that its run was given the tensors of a golden run. docs/format.md has more.
#pragma once

#include <string_view>

#include "trace/call.h"

namespace numprobe {

// Calls of kind kApi. Each takes the run's own tensor, and returns the golden one in its place.
inline constexpr std::string_view kFollowedInput = "followed input";
inline constexpr std::string_view kFollowedResult = "followed result";
inline constexpr std::string_view kFollowedGradient = "followed gradient";
inline constexpr std::string_view kFollowedState = "followed state";
// Their arguments after the tensor: the golden value's id and digest.
inline constexpr std::string_view kGoldenValue = "golden value";
inline constexpr std::string_view kGoldenDigest = "golden digest";

// A call of kind kApi that names the gradient of a result of its `forward`, a module.
inline constexpr std::string_view kResultGradient = "gradient of the result";

inline constexpr std::string_view kFollowFact = "follow";          // The golden run's path.
inline constexpr std::string_view kSubstituteFact = "substitute";  // Patterns, one on each line.
inline constexpr std::string_view kMappingFact = "mapping ";       // Before a target's path.
inline constexpr std::string_view kFollowableFact = "followable";  // It kept all that is needed.

// How the gaps begin that count calls of modules which could not be followed.
inline constexpr std::string_view kFreeCallsGap = "calls of modules that ran freely";

inline bool is_replacement(const Call& call) {
  return call.kind == CallKind::kApi && call.name.starts_with("followed ");
}

inline bool serves_following(const Call& call) {
  return is_replacement(call) || (call.kind == CallKind::kApi && call.name == kResultGradient);
}

}  // namespace numprobe
