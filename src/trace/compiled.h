// What a trace says about the graphs that Inductor compiled.
#pragma once

#include <string_view>

namespace numprobe {

// The name of their calls, which are of kind kRegion.
inline constexpr std::string_view kCompiledRegion = "compiled region";
// The name of those of their outputs that only the backward graph uses.
inline constexpr std::string_view kSavedForBackward = "saved";

// A call of kind kApi whose `forward` is such a region. Its output "file" names the region's eager
// graph in the run's folder "graphs", or else "problem" says why there is none.
inline constexpr std::string_view kEagerGraphCall = "eager graph";

// A fact with one of the values below. A run without such graphs lacks it.
inline constexpr std::string_view kCompiledFact = "compiled";
inline constexpr std::string_view kSeenAtBoundary = "boundary";
inline constexpr std::string_view kSeenWithSameBits = "modules, same bits";
inline constexpr std::string_view kSeenWithOtherBits = "modules, other bits";

}  // namespace numprobe
