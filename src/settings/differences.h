#pragma once

#include <filesystem>

#include "analysis/comparison.h"
#include "settings/configuration.h"

namespace numprobe {

// Every pair of settings, equal ones too, in the sections that both sides have.
std::vector<SettingPair> pair_settings(const Configuration& golden, const Configuration& target);

// Adds the differences, and marks those that could explain the verdict.
void add_configuration(Comparison& result, const Trace& golden, const Trace& target);

// Of packs, runs, scripts or YAML files. Throws Error.
Comparison compare_configurations(const std::filesystem::path& golden,
                                  const std::filesystem::path& target);

// Such as 0.5 for "norm" in the value of a weight or a batch.
std::optional<double> figure_in(const std::string& value, std::string_view name);

}  // namespace numprobe
