#pragma once

#include <filesystem>

#include "result/comparison.h"
#include "settings/configuration.h"

namespace numprobe {

// Every pair of settings, equal ones too, in the sections that both sides have.
std::vector<SettingPair> pair_settings(const Configuration& golden, const Configuration& target);

// The differences between two runs' settings, with those marked that could explain `result`. Where
// `sees_forward` is false, a culprit in backward may have its cause anywhere.
std::vector<SettingPair> settings_that_differ(const Trace& golden, const Trace& target,
                                              const Comparison& result, bool sees_forward);

struct ConfigurationComparison : Comparison {
  std::vector<SettingPair> configuration;  // The settings that differ.
};

// Of packs, runs, scripts or YAML files. Throws Error.
ConfigurationComparison compare_configurations(const std::filesystem::path& golden,
                                               const std::filesystem::path& target);

// Such as 0.5 for "norm" in the value of a weight or a batch.
std::optional<double> figure_in(const std::string& value, std::string_view name);

}  // namespace numprobe
