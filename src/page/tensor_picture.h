#pragma once

#include <string>

#include "trace/step.h"

namespace numprobe {

// Where in a kept tensor the error lies, as JSON; empty if there is nothing to draw. If `golden`
// has no data, the tensor's own magnitudes take the error's place.
std::string picture_of(const TensorView& golden, const Step& step, ValueId value, CallId call);

}  // namespace numprobe
