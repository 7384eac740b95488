#pragma once

#include <string>
#include <vector>

#include "nan/propagation.h"

namespace numprobe {

// Why `value` holds a NaN or Inf of a kind that none of its sources has, as a sentence.
std::string describe_origin(const NanPropagation& nans, ValueId value);

// A line for each argument of the call: its dtype, shape and range, or its value.
std::vector<std::string> describe_operands(const Step& step, const Call& call);

// Such as "3 NaN and 1 Inf".
std::string count_non_finite(const Step& step, ValueId value);

}  // namespace numprobe
