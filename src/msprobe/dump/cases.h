#pragma once

#include "check/case_reader.h"

namespace numprobe::msprobe {

// The cases of any run. Those of a dump come from its entries, which keep arguments by position.
CaseSource cases();

}  // namespace numprobe::msprobe
