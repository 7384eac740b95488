#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "check/case_reader.h"
#include "result/comparison.h"

namespace numprobe {

// Has a worker write a script into `folder` that runs the first culprit's operator alone. The
// comparison gains advice to run it, or a note on why there is none.
void add_reproduction(const CaseSource& source, Comparison& comparison,
                      const std::filesystem::path& folder, const std::string& python,
                      const std::vector<std::string>& imports);

}  // namespace numprobe
