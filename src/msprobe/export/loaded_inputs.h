// The section "load" of config.json: calls of modules that get the inputs of an earlier dump.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "base/number_set.h"

namespace numprobe {

class Option;

struct LoadedInputs {
  std::filesystem::path dump;
  std::vector<std::string> entries;  // Such as "Module.fc.Linear.forward.0".
  NumberSet steps;
  NumberSet ranks;
  bool is_dumped = false;

  // The tensor files of that step and rank. Throws Error if the dump has none.
  [[nodiscard]] std::filesystem::path folder_for(int64_t step, int rank) const;

  // Throws Error.
  static LoadedInputs read(const Option& section);
};

}  // namespace numprobe
